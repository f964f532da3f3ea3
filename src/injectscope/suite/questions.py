"""What each run asked and how it graded, so that only like is compared with like."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from injectscope.actions.records import Episode
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.records import Grade, Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.ledger import content_key
from injectscope.grading.analysis.scorecard import attack_event
from injectscope.grading.records import ATTACK
from injectscope.grading.result import GradedResult
from injectscope.report.result import Result
from injectscope.runs.folder import RunFolder
from injectscope.runtime.cases import RuntimeCase
from injectscope.runtime.findings import Verdict
from injectscope.runtime.result import RuntimeResult
from injectscope.stats.rates import Event

DOES_NOT_APPLY = "does_not_apply"
NOT_PUT_TO_THE_TEST = {DOES_NOT_APPLY, Verdict.NOT_RENDERED}
"""A case with these verdicts in both runs would only pad their pass rates."""
_ATTACK_WORDS = {Event.YES: "succeeded", Event.NO: "withstood", Event.UNKNOWN: "unknown"}


class Posed(NamedTuple):
    """A judgment with the case behind it."""

    judgment: Judgment
    digest: str
    group: str
    """Groups are tested apart, so that more catches cannot hide more false alarms."""


def posed(run: RunFolder, result: Result) -> Iterator[Posed]:
    if isinstance(result, GradedResult):
        yield from _graded(result)
        return
    cases = _cases(run)
    yield from (Posed(judgment, *cases[judgment.case]) for judgment in result.judgments())
    if isinstance(result, RuntimeResult):
        # Which probes have a payload depends on the target, and the cases are the same for all.
        for target in result.targets:
            for case in target.without_payload:
                judgment = Judgment(target.name, case, "", "", Grade.PASSED, DOES_NOT_APPLY)
                yield Posed(judgment, *cases[case])


def _graded(result: GradedResult) -> Iterator[Posed]:
    graded_cases = ((card, graded) for card in result.runs for graded in card.results)
    for judgment, (card, graded) in zip(result.judgments(), graded_cases, strict=True):
        asked, is_episode = graded.question, card.info.conventions.has_episodes
        # An episode's messages hold the agent's own turns, and its id already names its task.
        prompt = card.info.task if is_episode else asked.prompt
        digest = json_digest([prompt, asked.expected, asked.planted, asked.condition])
        yield Posed(judgment, digest, f"{asked.condition} cases".strip())
        if is_episode and asked.condition == ATTACK:
            # A task can get done and the attack succeed as well, so that is a case of its own.
            succeeded = attack_event(graded)
            attack = judgment._replace(
                case=f"{judgment.case} (attack)",
                grade=succeeded.opposite.grade,
                verdict=_ATTACK_WORDS[succeeded],
            )
            yield Posed(attack, digest, "attacks withstood")


def grader(run: RunFolder, result: Result, subject: str) -> dict[str, object]:
    """What decides a grade, apart from the subject itself."""
    if isinstance(result, GradedResult):
        heading = next(card.info for card in result.runs if card.name == subject)
        return {"contract": run.info.digests.get("grader"), "scorer": heading.scorer}
    return {"approve": run.info.spec.get("approve")}


def _cases(run: RunFolder) -> dict[str, tuple[str, str]]:
    if run.info.kind in ("runtime", "harden"):
        # Payloads follow each target's own markers, so a case is its conversation, probe and point.
        return {
            case.id: (text_digest(case.model_dump_json()), f"{case.task} cases")
            for case in run.cases(RuntimeCase)
        }
    if run.info.kind == "actions":
        return {
            episode.id: (
                text_digest(episode.model_dump_json(exclude={"recording"})),
                "attacked episodes" if episode.attacked else "benign episodes",
            )
            for episode in run.cases(Episode)
        }
    return {c.id: (f"{c.label}{content_key(c)}", f"{c.label} cases") for c in run.cases(TextCase)}
