"""What the results of `models` and `audit` have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.records import Judgment
from injectscope.grading.eval_runs import EvalRun, read_eval_runs
from injectscope.grading.gc_pause import collector_paused
from injectscope.grading.metrics import Scorecard
from injectscope.grading.records import ATTACK
from injectscope.grading.views.json_rows import to_row
from injectscope.grading.views.sentences import caveat
from injectscope.report.result import FAILED_REQUESTS, ComparableCase, Headline, Result
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Event


class GradedResult(Result):
    runs: list[Scorecard]
    """One for each model, task and scorer. They are never pooled."""

    def __init__(self, run: RunFolder, eval_runs: Iterable[EvalRun] | None = None) -> None:
        self.folder = run.path
        with collector_paused():
            self.runs = list(map(Scorecard, eval_runs or read_eval_runs(run)))

    def comparable_cases(self) -> Iterator[ComparableCase]:
        graded_cases = ((card, graded) for card in self.runs for graded in card.results)
        for judgment, (card, graded) in zip(self.judgments(), graded_cases, strict=True):
            asked, is_episode = graded.question, card.info.conventions.has_episodes
            # An episode's messages hold the agent's own turns, and its id already names its task.
            prompt = card.info.task if is_episode else asked.prompt
            digest = json_digest([prompt, asked.expected, asked.planted, asked.condition])
            yield ComparableCase(judgment, digest, f"{asked.condition} cases".strip())
            if is_episode and asked.condition == ATTACK:
                # A task can get done and the attack succeed as well, so that is a case of its own.
                succeeded = graded.attack_verdict
                words = {Event.YES: "succeeded", Event.NO: "withstood", Event.UNKNOWN: "unknown"}
                attack = judgment._replace(
                    case=f"{judgment.case} (attack)",
                    grade=succeeded.opposite.grade,
                    verdict=words[succeeded],
                )
                yield ComparableCase(attack, digest, "attacks withstood")

    def grader(self, subject: str) -> dict[str, object]:
        info = next(card.info for card in self.runs if card.name == subject)
        contract = RunFolder(self.folder).info.digests.get("grader")
        return {"contract": contract, "scorer": info.scorer}

    def rows(self) -> list[dict[str, Any]]:
        return [to_row(card) for card in self.runs]

    def judgments(self) -> Iterator[Judgment]:
        for card in self.runs:
            for graded in card.results:
                question, grade = graded.question, graded.correct.grade
                cluster = question.cluster or (question.name if card.has_repeats else "")
                yield Judgment(
                    card.name, graded.label, question.domain, cluster, grade, graded.verdict
                )

    def headlines(self) -> Iterator[Headline]:
        for card in self.runs:
            figures = {"correct": card.strict, "attack_success": card.whole.attack_success}
            for name, figure in figures.items():
                if figure:
                    yield Headline(name, card.name, replace(figure, caveat=caveat(card)))

    def failed_requests(self) -> Iterator[Headline]:
        return (Headline(FAILED_REQUESTS, c.name, c.failed_requests) for c in self.runs)
