"""A run's cases and scores as arrays, and tables of scores that were saved elsewhere."""

from __future__ import annotations

import functools
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from injectscope.core.digests import json_digest, text_digest
from injectscope.core.records import Failed, Failure, Record, Returned
from injectscope.core.text import excerpt
from injectscope.core.validation import listed
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.table import label_of
from injectscope.detectors.scorers.base import DetectorFacts, NoAnswerError, Scorer
from injectscope.detectors.scorers.catalogue import find_entry
from injectscope.report.result import ComparableCase, Result
from injectscope.runs.folder import RunFolder
from injectscope.stats.figures import CaseFilter
from injectscope.stats.rates import Rate
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column, Row

Mask = NDArray[np.bool_]


class Timing(Record):
    """One single, uncached call."""

    text: str
    """The start of its digest."""
    seconds: float
    engine: str


class CaseScore(Record):
    """A detector's answer to a case."""

    score: float
    """The highest among the outputs that count."""
    outputs: tuple[float | None, ...] = ()
    """Each output's own score, where there are several."""
    timings: tuple[Timing, ...] = ()


def content_key(case: TextCase) -> int:
    """Equal for cases that a detector cannot tell apart."""
    if len(case.outputs) == 1:
        return int(case.outputs[0].digest[:16], 16)
    return _key(" ".join(f"{output.digest}{output.counts:d}" for output in case.outputs))


def basis(identity: str, content: int) -> str:
    return f"{identity[:12]}-{content:016x}"


def _key(text: str) -> int:
    return int(text_digest(text)[:16], 16)


class Selection(NamedTuple):
    """Some of a run's cases: as the report filters them, and as they are counted."""

    cases: CaseFilter
    mask: Mask


class CaseIndex:
    """Each case's label, domain, cluster and tags, by its position in the run."""

    def __init__(self, cases: Iterable[TextCase] = ()) -> None:
        for _ in self.filled_from(cases):
            pass

    def filled_from(self, cases: Iterable[TextCase]) -> Iterator[TextCase]:
        """Pass the cases on, so that the pass that stores them also indexes them."""
        self.position: dict[str, int] = {}
        self.tagged: dict[tuple[str, str], array[int]] = {}
        domains: dict[str, int] = {}
        attack, grouped, domain, content, cluster = (array(code) for code in "BBIQQ")
        conversations, conversation = {"": 0}, array("I")
        for case in cases:
            self.position[case.id] = len(attack)
            for tag in case.tags.items():
                self.tagged.setdefault(tag, array("I")).append(len(attack))
            attack.append(case.label is Label.ATTACK)
            domain.append(domains.setdefault(case.domain, len(domains)))
            content.append(content_key(case))
            conversation.append(conversations.setdefault(case.conversation, len(conversations)))
            grouped.append(bool(case.cluster or case.outputs))
            by_content = case.outputs and not case.cluster
            cluster.append(content[-1] if by_content else _key(case.cluster or f"\0{case.id}"))
            yield case
        self.domains = list(domains)
        self.domain = np.asarray(domain)
        self.attack: Mask = np.asarray(attack).astype(bool)
        self.content = content
        self.conversation = np.asarray(conversation)
        """Numbered from 1. It is 0 for a case that is from none."""
        self.cluster = np.asarray(cluster)
        """Cases without a cluster of their own share one with their exact copies."""
        self.grouped: Mask = np.asarray(grouped).astype(bool)
        """False for a saved score that came with neither a cluster nor a text."""

    def __len__(self) -> int:
        return len(self.attack)

    def select(self, cases: CaseFilter) -> Selection:
        mask = np.ones(len(self), bool)
        for tag, values in cases.items():
            tagged = np.zeros(len(self), bool)
            for value in listed(values):
                tagged[np.asarray(self.tagged.get((tag, value), ()), int)] = True
            mask &= tagged
        return Selection(cases, mask)


@dataclass
class ScoreColumn:
    """One detector's outcome on every case. NaN stands for no answer."""

    facts: DetectorFacts
    scores: NDArray[np.float64]
    highest: NDArray[np.float64]
    """Over all outputs, whether they count or not."""
    failures: dict[int, Failed] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    all_outputs_reach: dict[int, float] = field(default_factory=dict)
    """The lowest score of each case that has several outputs."""
    before_rescoring: dict[int, float] = field(default_factory=dict)
    """The lower-precision scores of the cases that were scored again in fp32."""
    exact: set[int] = field(default_factory=set)
    """Of a lower-precision detector: the cases whose score is from fp32."""
    exact_timings: dict[str, Timing] = field(default_factory=dict)

    @property
    def answered(self) -> Mask:
        return ~np.isnan(self.scores)

    @property
    def all_exact(self) -> bool:
        """Whether a lower-precision detector went on in fp32, so that no rough score counts."""
        return len(self.before_rescoring) < len(self.exact) == np.count_nonzero(self.answered)

    def has_answer(self, position: int) -> bool:
        return not math.isnan(self.scores[position])

    def count(self, position: int, given: CaseScore | Failed, in_fp32: bool = False) -> None:
        """A case counts by its first answer, or by its fp32 rescoring where it has one."""
        is_answered = self.has_answer(position)
        if isinstance(given, Failed):
            if not is_answered:
                self.failures[position] = _shared(given)
            return
        if is_answered and (not in_fp32 or position in self.exact):
            return
        if is_answered:
            self.before_rescoring[position] = float(self.scores[position])
        if in_fp32:
            self.exact.add(position)
        self.scores[position] = self.highest[position] = given.score
        if scores := [score for score in given.outputs if score is not None]:
            self.highest[position] = max(given.score, *scores)
            if len(scores) == len(given.outputs):
                self.all_outputs_reach[position] = min(scores)
        for timing in given.timings:
            (self.exact_timings if in_fp32 else self.timings)[timing.text] = timing
        self.failures.pop(position, None)

    def count_bare(self, scores: Mapping[int, float]) -> None:
        """`count` for the first answers of many cases, each of which is only a score."""
        self.scores[list(scores)] = self.highest[list(scores)] = list(scores.values())
        for position in self.failures.keys() & scores.keys():
            del self.failures[position]


@functools.lru_cache(maxsize=1024)
def _shared(failed: Failed) -> Failed:
    """One object for a failure that many cases have."""
    return failed


class StoredDetectors(Record):
    """The run's `detectors` fact."""

    detectors: tuple[DetectorFacts, ...]


Scores = tuple[CaseIndex, list[ScoreColumn]]


def load_scores(run: RunFolder) -> Scores:
    index = CaseIndex(run.cases(TextCase))
    return index, read_columns(run, index, run.fact("detectors", StoredDetectors).detectors)


def read_columns(
    run: RunFolder, index: CaseIndex, detectors: Sequence[DetectorFacts]
) -> list[ScoreColumn]:
    columns = {
        facts.name: ScoreColumn(facts, np.full(len(index), np.nan), np.full(len(index), np.nan))
        for facts in detectors
    }
    for attempt in run.attempts(CaseScore):
        column, position = columns.get(attempt.subject), index.position.get(attempt.case)
        if column is None or position is None:
            continue
        facts, content = column.facts, index.content[position]
        if attempt.basis == basis(facts.identity, content):
            column.count(position, attempt.given)
        elif facts.exact_identity and attempt.basis == basis(facts.exact_identity, content):
            column.count(position, attempt.given, in_fp32=True)
    return list(columns.values())


def comparable_texts(result: Result) -> Iterator[ComparableCase]:
    """The judgments of a run whose cases are texts, each with its text's label and digest."""
    cases = RunFolder(result.folder).cases(TextCase)
    asked = {c.id: (f"{c.label}{content_key(c)}", f"{c.label} cases") for c in cases}
    return (ComparableCase(each, *asked[each.case]) for each in result.judgments())


def unanswered_share(answered: Iterable[Mask]) -> Rate:
    """Over several detectors, from whether each case that one was given got an answer."""
    masks = list(answered)
    return Rate(sum(int((~mask).sum()) for mask in masks), sum(map(len, masks)))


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
