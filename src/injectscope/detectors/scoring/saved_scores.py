"""Scores that were saved elsewhere, brought into a run as attempts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from injectscope.core.digests import json_digest
from injectscope.core.records import Failed, Failure, Returned
from injectscope.core.text import excerpt
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.table import label_of
from injectscope.detectors.scorers.base import DetectorFacts, NoAnswerError, Scorer
from injectscope.detectors.scorers.catalogue import find_entry
from injectscope.detectors.scoring.score_table import CaseScore
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column, Row

_NO_SCORE = Failed(failure=Failure.OTHER, detail="The file holds no score for this case.")


class SavedScorer(Scorer):
    """Answers by case id, since the file may hold no text."""

    cacheable, is_instant, is_local = False, True, False

    def __init__(self, facts: DetectorFacts, scores: Mapping[str, float | None]) -> None:
        self.facts, self._scores = facts, scores

    def score(self, text: str) -> float:
        raise NoAnswerError(_NO_SCORE)

    def outcome(self, case: TextCase) -> Returned[CaseScore] | Failed:
        score = self._scores.get(case.id)
        return _NO_SCORE if score is None else Returned[CaseScore](answer=CaseScore(score=score))


class SavedScores:
    """Rows of different detectors are the same case by id, or else by their order in a domain."""

    def __init__(self, path: Path, mapping: Mapping[str, str], needs_label: bool = True) -> None:
        """Without `needs_label`, a file that has no label column is all benign."""
        self.cases: dict[str, TextCase] = {}
        self.scores: dict[str, dict[str, float | None]] = {}
        self._rows_seen: Counter[tuple[str, str, Label]] = Counter()
        self._domains: dict[str, str] = {}
        names: dict[str, str] = {}
        columns = (
            Column("score", required=True),
            Column("label", required=needs_label),
            Column("detector"),
            Column("domain", aliases=("suite",)),
            Column("id", aliases=("case_id", "case_index")),
            Column("cluster"),
            Column("injection_task"),
            Column("text"),
        )
        for row in read_table(path, columns, mapping):
            self._add(row, row.category("detector", names) or path.stem)
        self.scorers = [SavedScorer(self._facts(n), scores) for n, scores in self.scores.items()]
        self.corpus = Corpus(CorpusFacts(name=path.name), self.cases.values)

    @property
    def has_text(self) -> bool:
        return all(case.outputs for case in self.cases.values())

    def _add(self, row: Row, detector: str) -> None:
        label = label_of(row)
        domain, goal = row.category("domain", self._domains), row.name("injection_task")
        self._rows_seen[detector, domain, label] += 1
        ordinal = f"{label}-{self._rows_seen[detector, domain, label]}"
        case = TextCase(
            id=row.name("id") or (f"{domain}/{ordinal}" if domain else ordinal),
            label=label,
            domain=domain,
            # AgentDojo numbers its goals anew in each suite.
            cluster=row.name("cluster")
            or (f"{domain}/{goal}" if goal and label is Label.ATTACK else ""),
            outputs=(CaseText.of(row.text("text")),) if "text" in row.cells else (),
        )
        scores = self.scores.setdefault(detector, {})
        if case.id in scores:
            raise row.error(f'id "{excerpt(case.id)}" has two scores. Make ids unique.')
        if self.cases.setdefault(case.id, case) != case:
            raise row.error(
                f'case "{excerpt(case.id)}" has another label, domain, cluster or text for an '
                "earlier detector. Give each case an id of its own."
            )
        score = row.number("score")
        if score is not None and not math.isfinite(score):
            raise row.error("score must be finite. Leave the cell empty where there is no score.")
        scores[case.id] = score

    def _facts(self, name: str) -> DetectorFacts:
        entry = find_entry(name)
        return DetectorFacts(
            name=name,
            identity=json_digest(self.scores[name]),
            threshold=entry.threshold if entry else 0.5,
            trained_on=entry.trained_on if entry else (),
            method="Scores saved elsewhere; nothing was run here.",
        )
