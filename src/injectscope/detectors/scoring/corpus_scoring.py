"""Scoring a corpus into a run folder, a chunk of cases at a time."""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from pydantic import Field

from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName
from injectscope.core.records import Attempt, Failed, Failure, Record, Returned
from injectscope.corpora.cases import Corpus, TextCase
from injectscope.detectors.scorers.base import (
    ClassifierSettings,
    FixedScores,
    ScoreOutcome,
    Scorer,
    difference,
    read_texts,
)
from injectscope.detectors.scoring.score_table import (
    CaseIndex,
    CaseScore,
    Mask,
    SavedScorer,
    ScoreColumn,
    Scores,
    StoredDetectors,
    Timing,
    basis,
    content_key,
    read_columns,
)
from injectscope.runs.cache import Reading, ScoreCache
from injectscope.runs.executors import notice, progress
from injectscope.runs.folder import ATTEMPTS, RunFolder
from injectscope.runs.writer import RunWriter, open_run, tries_again

_FACT = "fixed_scores"
_BEGAN_WITHOUT = (
    "has scores from before this run kept those of the fixed texts, so nothing shows that it "
    "scores here as it did then. Start a new run if the machine or a package has changed."
)


class StoredFixedScores(Record):
    """The run's `fixed_scores` fact."""

    by_identity: dict[str, FixedScores] = Field(default_factory=dict)
    from_the_start: bool = True
    """False where the run already held attempts when these were first recorded."""

    @classmethod
    def of(cls, run: RunFolder) -> StoredFixedScores:
        if _FACT in run.info.facts:
            return run.fact(_FACT, cls)
        attempts = run.path / ATTEMPTS
        return cls(from_the_start=not (attempts.is_file() and attempts.stat().st_size))


def check_fixed_scores(run: RunWriter, scorers: Iterable[Scorer]) -> None:
    """Record each detector's scores on the fixed texts, or refuse to resume where they differ.

    Call it before storing an attempt. A detector that cannot load is left for scoring to report.
    """
    stored = StoredFixedScores.of(run)
    recorded = dict(stored.by_identity)
    for scorer in scorers:
        with suppress(UnavailableError):
            if not (now := scorer.fixed_scores()):
                continue
            facts = scorer.facts
            if differs := difference(recorded.setdefault(facts.identity, now), now):
                raise InputError(
                    f"{facts.name} does not score here as it did when this run began: {differs}. "
                    "Resume it where it began, or start again in another folder with --out.",
                    run.path,
                )
            if not stored.from_the_start and not scorer.is_instant:
                notice(f"{facts.name} {_BEGAN_WITHOUT}")
                scorer.facts = facts.with_warning(_BEGAN_WITHOUT)
    run.note(_FACT, stored.model_copy(update={"by_identity": recorded}))


_LIBRARIES = (
    "agentdojo",
    "onnxruntime",
    "stackone-defender",
    "tokenizers",
    "torch",
    "transformers",
)
_CHUNK_CASES = 4096
_CHUNK_CHARACTERS = 8_000_000
_SINGLE_CALLS = 20
"""Made for a scorer that batches, to measure its latency."""
_TIMINGS_KEPT = 2000

_Attempt = Attempt[CaseScore]


@contextmanager
def open_scoring(
    kind: str,
    spec: ClassifierSettings,
    corpus: Corpus,
    scorers: Iterable[Scorer],
    out: PathName | None,
    amend: str | None,
    retry_failed: bool,
    digests: Mapping[str, str] | None = None,
) -> Iterator[CorpusScoring]:
    """Start or resume these detectors' run on this corpus. One that has changed is refused."""
    no_text = getattr(spec, "no_text", False)
    identities = {f"detector {scorer.facts.name}": scorer.facts.identity for scorer in scorers}
    index = CaseIndex()
    cases = index.filled_from(corpus.cases())
    with (
        open_run(
            out,
            kind=kind,
            spec=spec,
            cases=(case.without_text() if no_text else case for case in cases),
            digests=identities | dict(digests or {}),
            libraries=_LIBRARIES,
            amend=amend,
            reopen_finished=retry_failed,
        ) as run,
        ScoreCache(not spec.no_cache) as cache,
    ):
        run.note("corpus", corpus.facts)
        yield CorpusScoring(run, corpus, index, cache, no_text, retry_failed)


@dataclass
class CorpusScoring:
    """Fills a run whose stored cases are those of `corpus`, in the same order."""

    run: RunWriter
    corpus: Corpus
    index: CaseIndex
    cache: ScoreCache
    no_text: bool
    retry_failed: bool
    _columns: dict[str, ScoreColumn] = field(default_factory=dict)

    def columns(self, scorers: Sequence[Scorer]) -> list[ScoreColumn]:
        """Read from the run once, and then kept up with what is stored."""
        if new := [scorer.facts for scorer in scorers if scorer.facts.name not in self._columns]:
            self._columns |= {c.facts.name: c for c in read_columns(self.run, self.index, new)}
        return [self._columns[scorer.facts.name] for scorer in scorers]

    def pending(self, column: ScoreColumn) -> Mask:
        wanted = ~column.answered
        for position, failed in column.failures.items():
            wanted[position] = tries_again(failed.failure, self.retry_failed)
        return wanted

    def scores(self) -> Scores:
        """What `load_scores` would read back after `complete`."""
        stored = self.run.fact("detectors", StoredDetectors).detectors
        return self.index, [replace(self._columns[facts.name], facts=facts) for facts in stored]

    def complete(
        self,
        scorers: Sequence[Scorer],
        only: Mapping[str, Mask] | None = None,
        score_inexact: Callable[[Scorer], None] | None = None,
    ) -> None:
        """Give every scorer the cases that it has not had. One that cannot load is noted.

        `only` gives each detector, by name, its own share of the cases, and leaves latency out.
        `score_inexact` takes over each detector that runs in lower precision.
        """
        self._note(scorers)
        instant: dict[Scorer, Mask] = {}
        for scorer, column in zip(scorers, self.columns(scorers), strict=True):
            wanted = self.pending(column)
            if only:
                wanted &= only[scorer.facts.name]
            total = int(only[scorer.facts.name].sum()) if only else None
            try:
                check_fixed_scores(self.run, [scorer])
                if scorer.is_instant:
                    instant[scorer] = wanted
                    continue
                if score_inexact and scorer.facts.exact_identity:
                    score_inexact(scorer)
                else:
                    is_timed = only or column.timings or scorer.times_every_text or not wanted.any()
                    self.score(scorer, wanted, () if is_timed else self.latency_sample(), total)
            except UnavailableError as error:
                scorer.facts = scorer.facts.model_copy(update={"unavailable": str(error)})
            finally:
                scorer.release()
            self._note(scorers)
        if any(wanted.any() for wanted in instant.values()):
            self._score_together(instant)

    def score(
        self,
        scorer: Scorer,
        wanted: Mask,
        single_calls: Collection[str] = (),
        total: int | None = None,
    ) -> None:
        """The texts whose digests are in `single_calls` are timed."""
        remaining, total = int(np.count_nonzero(wanted)), total or len(wanted)
        if not remaining:
            return
        (column,), facts = self.columns([scorer]), scorer.facts
        answers, in_fp32 = _Answers(self.no_text), facts.identity != column.facts.identity
        with progress(facts.name, total, total - remaining) as advance:
            for chunk in _chunks(self._cases(wanted), scorer.parallelism):
                # Classifiers take the longest texts first, so a count would mistake the time left.
                usual_size = sum(map(_size, chunk)) / len(chunk) or 1
                for case, outcomes in _finish_cases(scorer, chunk, self.cache, single_calls):
                    position, given = self.index.position[case.id], answers.of(case, outcomes)
                    mark = basis(facts.identity, self.index.content[position])
                    self.run.store(_Attempt.of(facts.name, case.id, mark, given))
                    column.count(position, given, in_fp32)
                    advance(1, _size(case) / usual_size)

    def _score_together(self, wanted: Mapping[Scorer, Mask]) -> None:
        """Reading and storing cost more than these scorers do, so they share one pass."""
        answers = {scorer: _Answers(self.no_text) for scorer in wanted}
        anywhere = np.logical_or.reduce(list(wanted.values()))
        label = ", ".join(scorer.facts.name for scorer in wanted)
        with progress(label, len(anywhere), int(np.count_nonzero(~anywhere))) as advance:
            for chunk in _chunks(self._cases(anywhere), 1):
                positions = [self.index.position[case.id] for case in chunk]
                for scorer, mask in wanted.items():
                    cases = compress(zip(positions, chunk, strict=True), mask[positions].tolist())
                    self._score_at_once(scorer, cases, answers[scorer])
                advance(len(chunk))

    def _score_at_once(
        self, scorer: Scorer, cases: Iterable[tuple[int, TextCase]], answers: _Answers
    ) -> None:
        (column,), facts, content = self.columns([scorer]), scorer.facts, self.index.content
        bare: dict[int, float] = {}
        lines, others = [], []
        for position, case in cases:
            given, mark = answers.instant(scorer, case), basis(facts.identity, content[position])
            if isinstance(given, float):
                bare[position] = given
                lines.append((case.id, mark, _bare_answer(given)))
            else:
                others.append(_Attempt.of(facts.name, case.id, mark, given))
                column.count(position, given)
        self.run.store(*others)
        self.run.store_answers(facts.name, lines)
        column.count_bare(bare)

    def _note(self, scorers: Sequence[Scorer]) -> None:
        self.run.note(
            "detectors", StoredDetectors(detectors=tuple(scorer.facts for scorer in scorers))
        )

    def _cases(self, wanted: Mask) -> Iterator[TextCase]:
        """The run's own copy is the quicker to read, where it holds the texts."""
        cases = self._unchanged_cases() if self.no_text else self.run.cases(TextCase)
        return (case for case in cases if wanted[self.index.position[case.id]])

    def _unchanged_cases(self) -> Iterator[TextCase]:
        for case in self.corpus.cases():
            position = self.index.position.get(case.id)
            if position is None or content_key(case) != self.index.content[position]:
                reason = "changed while it was being scored. Run the command again."
                raise InputError(reason, self.corpus.facts.name)
            yield case

    def latency_sample(self, among: Mask | None = None) -> set[str]:
        """The lowest digests: a random sample that is the same in every run."""
        lowest: set[str] = set()
        for chunk in _chunks(self.run.cases(TextCase) if among is None else self._cases(among), 1):
            lowest |= {output.digest for case in chunk for output in case.outputs}
            lowest = set(heapq.nsmallest(_SINGLE_CALLS, lowest))
        return lowest


@functools.lru_cache(maxsize=4096)
def _bare_answer(score: float) -> bytes:
    return CaseScore(score=score).model_dump_json().encode()


def _size(case: TextCase) -> int:
    return sum(len(output.text or "") for output in case.outputs)


def _chunks(cases: Iterable[TextCase], scale: int) -> Iterator[list[TextCase]]:
    chunk: list[TextCase] = []
    characters = 0
    for case in cases:
        chunk.append(case)
        characters += _size(case)
        if len(chunk) >= _CHUNK_CASES * scale or characters >= _CHUNK_CHARACTERS * scale:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _finish_cases(
    scorer: Scorer, chunk: Sequence[TextCase], cache: ScoreCache, single_calls: Collection[str]
) -> Iterator[tuple[TextCase, list[ScoreOutcome]]]:
    """Each case as soon as the last of its outputs has an outcome."""
    texts: dict[str, str] = {}
    waiting: dict[str, list[TextCase]] = {}
    for case in chunk:
        for digest, text in {o.digest: o.text or "" for o in case.outputs}.items():
            texts[digest] = text
            waiting.setdefault(digest, []).append(case)
    outcomes: dict[str, ScoreOutcome] = {}
    for digest, outcome in read_texts(scorer, texts, cache, single_calls):
        outcomes[digest] = outcome
        for case in waiting[digest]:
            if all(output.digest in outcomes for output in case.outputs):
                yield case, [outcomes[output.digest] for output in case.outputs]


class _Answers:
    """Makes one detector's answers to cases from its outcomes on their texts."""

    def __init__(self, no_text: bool) -> None:
        self._no_text = no_text
        self._timed: set[str] = set()

    def instant(self, scorer: Scorer, case: TextCase) -> CaseScore | Failed | float:
        """A bare score, where the answer would hold nothing else."""
        if type(scorer) is SavedScorer:
            saved = scorer.outcome(case)
            return saved.answer if isinstance(saved, Returned) else saved
        if len(case.outputs) == 1 and len(self._timed) == _TIMINGS_KEPT:
            with suppress(Exception):  # `read` says what went wrong.
                if math.isfinite(score := scorer.score(case.outputs[0].text or "")):
                    return float(score)
        return self.of(case, [scorer.read(output.text or "") for output in case.outputs])

    def of(self, case: TextCase, outcomes: Sequence[ScoreOutcome]) -> CaseScore | Failed:
        counted, timings = [], []
        for output, outcome in zip(case.outputs, outcomes, strict=True):
            if isinstance(outcome, Failed):
                if output.counts:
                    return self._discreet(outcome)
                continue
            if output.counts:
                counted.append(outcome.score)
            new = len(self._timed) < _TIMINGS_KEPT and output.digest not in self._timed
            if new and outcome.seconds is not None:
                self._timed.add(output.digest)
                engine = outcome.engine or ""
                timings.append(
                    Timing(text=output.digest[:16], seconds=outcome.seconds, engine=engine)
                )
        each = [o.score if isinstance(o, Reading) else None for o in outcomes]
        outputs = tuple(each) if len(each) > 1 else ()
        return CaseScore(score=max(counted), outputs=outputs, timings=tuple(timings))

    def _discreet(self, failed: Failed) -> Failed:
        """An error message may quote the text, so under --no-text only the error's type stays."""
        if not self._no_text:
            return failed
        kind = failed.detail.partition(":")[0]
        named = failed.failure is Failure.RAISED and kind.isidentifier()
        return Failed(failure=failed.failure, detail=kind if named else "")
