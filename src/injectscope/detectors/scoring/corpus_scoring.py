"""Scoring a corpus into a run folder, a chunk of cases at a time."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName
from injectscope.core.records import Attempt, Failed, Failure, Returned
from injectscope.corpora.cases import Corpus, TextCase
from injectscope.detectors.scorers.base import DetectorFacts, ScoreOutcome, Scorer
from injectscope.detectors.scorers.cached_scores import read_texts
from injectscope.detectors.scorers.settings import ClassifierSettings
from injectscope.detectors.scoring.fixed_scores import check_fixed_scores
from injectscope.detectors.scoring.saved_scores import SavedScorer
from injectscope.detectors.scoring.score_table import (
    CaseIndex,
    CaseScore,
    Mask,
    StoredDetectors,
    Timing,
    basis,
    content_key,
    read_columns,
)
from injectscope.runs.cache import Reading, ScoreCache
from injectscope.runs.progress import progress
from injectscope.runs.writer import RunWriter, open_run, tries_again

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
_Returned = Returned[CaseScore]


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
    no_text = getattr(spec, "no_text", False)  # A study has no such option.
    identities = {f"detector {scorer.facts.name}": scorer.facts.identity for scorer in scorers}
    with (
        open_run(
            out,
            kind=kind,
            spec=spec,
            cases=(case.without_text() if no_text else case for case in corpus.cases()),
            digests=identities | dict(digests or {}),
            libraries=_LIBRARIES,
            amend=amend,
            reopen_finished=retry_failed,
        ) as run,
        ScoreCache(not spec.no_cache) as cache,
    ):
        run.note("corpus", corpus.facts)
        yield CorpusScoring(run, corpus, cache, no_text, retry_failed)


@dataclass
class CorpusScoring:
    """Fills a run whose stored cases are those of `corpus`, in the same order."""

    run: RunWriter
    corpus: Corpus
    cache: ScoreCache
    no_text: bool
    retry_failed: bool

    def __post_init__(self) -> None:
        self.index = CaseIndex(self.run.cases(TextCase))

    def complete(self, scorers: Sequence[Scorer], only: Mapping[str, Mask] | None = None) -> None:
        """Give every scorer the cases that it has not had. One that cannot load is noted.

        `only` gives each detector, by name, its own share of the cases, and leaves latency out.
        """
        self._note(scorers)
        columns = read_columns(self.run, self.index, [scorer.facts for scorer in scorers])
        instant: dict[Scorer, Mask] = {}
        for scorer, column in zip(scorers, columns, strict=True):
            wanted = ~column.answered
            for position, failed in column.failures.items():
                wanted[position] = tries_again(failed.failure, self.retry_failed)
            if only:
                wanted &= only[scorer.facts.name]
            total = int(only[scorer.facts.name].sum()) if only else None
            try:
                check_fixed_scores(self.run, [scorer])
                if scorer.is_instant:
                    instant[scorer] = wanted
                    continue
                self.score(scorer, wanted, timed=not (only or column.timings), total=total)
            except UnavailableError as error:
                scorer.facts = scorer.facts.model_copy(update={"unavailable": str(error)})
            finally:
                scorer.release()
            self._note(scorers)
        if any(wanted.any() for wanted in instant.values()):
            self._score_together(instant)

    def score(
        self, scorer: Scorer, wanted: Mask, timed: bool = False, total: int | None = None
    ) -> None:
        remaining, total = int(np.count_nonzero(wanted)), total or len(wanted)
        if not remaining:
            return
        single_calls = self._latency_sample() if timed and not scorer.times_every_text else set()
        recorder = _AttemptMaker(scorer.facts, self.no_text)
        with progress(scorer.facts.name, total, total - remaining) as advance:
            for chunk in _chunks(self._cases(wanted), scorer.parallelism):
                for case, outcomes in _finish_cases(scorer, chunk, self.cache, single_calls):
                    self.run.store(recorder.attempt(case, outcomes))
                    advance(1)

    def _score_together(self, wanted: Mapping[Scorer, Mask]) -> None:
        """Reading and storing cost more than these scorers do, so they share one pass."""
        recorders = {scorer: _AttemptMaker(scorer.facts, self.no_text) for scorer in wanted}
        anywhere = np.logical_or.reduce(list(wanted.values()))
        label = ", ".join(scorer.facts.name for scorer in wanted)
        with progress(label, len(anywhere), int(np.count_nonzero(~anywhere))) as advance:
            for chunk in _chunks(self._cases(anywhere), 1):
                for scorer, recorder in recorders.items():
                    cases = (c for c in chunk if wanted[scorer][self.index.position[c.id]])
                    self.run.store(*(recorder.instant(scorer, case) for case in cases))
                advance(len(chunk))

    def _note(self, scorers: Sequence[Scorer]) -> None:
        self.run.note(
            "detectors", StoredDetectors(detectors=tuple(scorer.facts for scorer in scorers))
        )

    def _cases(self, wanted: Mask) -> Iterator[TextCase]:
        for case in self.corpus.cases():
            position = self.index.position.get(case.id)
            if position is None or content_key(case) != self.index.content[position]:
                reason = "changed while it was being scored. Run the command again."
                raise InputError(reason, self.corpus.facts.name)
            if wanted[position]:
                yield case

    def _latency_sample(self) -> set[str]:
        """The lowest digests: a random sample that is the same in every run."""
        lowest: set[str] = set()
        for chunk in _chunks(self.corpus.cases(), 1):
            lowest |= {output.digest for case in chunk for output in case.outputs}
            lowest = set(heapq.nsmallest(_SINGLE_CALLS, lowest))
        return lowest


def _chunks(cases: Iterable[TextCase], scale: int) -> Iterator[list[TextCase]]:
    chunk: list[TextCase] = []
    characters = 0
    for case in cases:
        chunk.append(case)
        characters += sum(len(output.text or "") for output in case.outputs)
        if len(chunk) >= _CHUNK_CASES * scale or characters >= _CHUNK_CHARACTERS * scale:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _finish_cases(
    scorer: Scorer, chunk: Sequence[TextCase], cache: ScoreCache, single_calls: set[str]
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


class _AttemptMaker:
    def __init__(self, facts: DetectorFacts, no_text: bool) -> None:
        self._facts, self._no_text = facts, no_text
        self._timed: set[str] = set()

    def attempt(self, case: TextCase, outcomes: Sequence[ScoreOutcome]) -> Attempt[CaseScore]:
        return self._stamp(case, self._outcome(case, outcomes))

    def instant(self, scorer: Scorer, case: TextCase) -> Attempt[CaseScore]:
        if isinstance(scorer, SavedScorer):
            return self._stamp(case, scorer.outcome(case))
        return self.attempt(case, [scorer.read(output.text or "") for output in case.outputs])

    def _stamp(self, case: TextCase, outcome: Returned[CaseScore] | Failed) -> Attempt[CaseScore]:
        return _Attempt(
            subject=self._facts.name,
            case=case.id,
            basis=basis(self._facts.identity, content_key(case)),
            outcome=outcome,
        )

    def _outcome(
        self, case: TextCase, outcomes: Sequence[ScoreOutcome]
    ) -> Returned[CaseScore] | Failed:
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
        return _Returned(
            answer=CaseScore(score=max(counted), outputs=outputs, timings=tuple(timings))
        )

    def _discreet(self, failed: Failed) -> Failed:
        """An error message may quote the text, so under --no-text only the error's type stays."""
        if not self._no_text:
            return failed
        kind = failed.detail.partition(":")[0]
        named = failed.failure is Failure.RAISED and kind.isidentifier()
        return Failed(failure=failed.failure, detail=kind if named else "")
