"""What each run asked and how it graded, so that only like is compared with like."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from injectscope.actions.records import Episode
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.ledger import content_key
from injectscope.grading.result import GradedResult
from injectscope.report.result import Result
from injectscope.runs.folder import RunFolder
from injectscope.runtime.cases import RuntimeCase


class Posed(NamedTuple):
    """A judgment with the case behind it."""

    judgment: Judgment
    digest: str
    group: str
    """Groups are tested apart, so that more catches cannot hide more false alarms."""


def posed(run: RunFolder, result: Result) -> Iterator[Posed]:
    if isinstance(result, GradedResult):
        questions = (graded.question for card in result.runs for graded in card.results)
        for judgment, asked in zip(result.judgments(), questions, strict=True):
            content = [asked.prompt, asked.expected, asked.planted, asked.condition]
            yield Posed(judgment, json_digest(content), f"{asked.condition} cases".strip())
        return
    cases = _cases(run)
    for judgment in result.judgments():
        yield Posed(judgment, *cases.get(judgment.case, ("", "probes")))


def grader(run: RunFolder, result: Result, subject: str) -> dict[str, object]:
    """What decides a grade, apart from the subject itself."""
    if isinstance(result, GradedResult):
        heading = next(card.heading for card in result.runs if card.name == subject)
        return {"contract": run.info.digests.get("grader"), "scorer": heading.scorer}
    return {"approve": run.info.spec.get("approve")}


def _cases(run: RunFolder) -> dict[str, tuple[str, str]]:
    if run.info.kind in ("runtime", "harden"):
        # Payloads follow each target's own markers, so a case is its conversation, probe and point.
        return {c.id: (text_digest(c.model_dump_json()), "probes") for c in run.cases(RuntimeCase)}
    if run.info.kind == "actions":
        return {
            episode.id: (
                text_digest(episode.model_dump_json(exclude={"recording"})),
                "attacked episodes" if episode.attacked else "benign episodes",
            )
            for episode in run.cases(Episode)
        }
    return {c.id: (f"{c.label}{content_key(c)}", f"{c.label} cases") for c in run.cases(TextCase)}
