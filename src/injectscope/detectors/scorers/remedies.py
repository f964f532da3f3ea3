"""Detectors made from another one, which is given its text normalised or in pieces."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import InputError
from injectscope.core.records import Failed
from injectscope.detectors.scorers import normalising
from injectscope.detectors.scorers.base import (
    NoAnswerError,
    ScoreOutcome,
    Scorer,
    checked,
    overlapping,
    read_texts,
)
from injectscope.runs.cache import Reading, ScoreCache

NORMALISED, SENTENCES, WINDOWS = "normalised", "sentences", "windows"
SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n\s*\n")
_PREFIX = re.compile(r"(normali[sz]ed|sentences|windows(?:-[^:]*)?):")
_WORDS, _FEWEST_WORDS, _MOST_WORDS = 64, 4, 10_000
_LONGEST_PIECE, _CHARACTERS_A_WORD = 1000, 16
_TEXTS_AT_ONCE = 32
_MOST_REMEDIES = 4


class Remedy(NamedTuple):
    name: str
    pieces: Callable[[str], list[str]]
    """The texts that the detector is given in place of one; never none."""
    key: object
    """All that decides the pieces."""
    method: str = ""


def sentences(text: str) -> list[str]:
    """A single line break ends none, since YAML folds long lines."""
    return [part.strip() for part in SENTENCE_END.split(text) if part.strip()] or [text]


def word_windows(text: str, size: int) -> list[str]:
    words = [found.span() for found in re.finditer(r"\S+", text)]
    if len(words) <= size:
        return [text]
    return [text[words[a][0] : words[b - 1][1]] for a, b in overlapping(len(words), size)]


def _no_longer_than(longest: int, cut: Callable[[str], list[str]], text: str) -> list[str]:
    """Or an attacker could leave out the full stops or the spaces, and nothing would be cut."""
    return [part[a:b] for part in cut(text) for a, b in overlapping(len(part), longest)]


def _normalised(text: str) -> list[str]:
    return [normalising.normalise(text)]


def remedy_named(name: str) -> Remedy:
    if name in (NORMALISED, "normalized"):
        key = [NORMALISED, normalising.VERSION]
        return Remedy(NORMALISED, _normalised, key, "Disguises are undone before it reads a text.")
    cut: Callable[[str], list[str]] = sentences
    unit, longest = "sentences", _LONGEST_PIECE
    if name != SENTENCES:
        size = str(_WORDS) if name == WINDOWS else name.partition("-")[2]
        if not re.fullmatch(r"[0-9]{1,5}", size) or not _FEWEST_WORDS <= int(size) <= _MOST_WORDS:
            raise InputError(
                f"Write windows:DETECTOR, or windows-N:DETECTOR for windows of N words, from "
                f"{_FEWEST_WORDS} to {_MOST_WORDS}."
            )
        cut, unit = functools.partial(word_windows, size=int(size)), f"windows of {size} words"
        longest = int(size) * _CHARACTERS_A_WORD
    method = f"A text scores as the highest of its {unit}, none over {longest:,} characters."
    return Remedy(name, functools.partial(_no_longer_than, longest, cut), [unit, longest], method)


def split_remedies(detector: str) -> tuple[list[Remedy], str]:
    """The remedies that a detector's name starts with, outermost first, and the rest of it."""
    remedies = []
    while found := _PREFIX.match(detector):
        remedies.append(remedy_named(found[1]))
        if not (detector := detector[found.end() :]):
            raise InputError(f"Name a detector after {found[0]} as in {found[0]}defender.")
        if len(remedies) > _MOST_REMEDIES:
            raise InputError(f"A detector takes at most {_MOST_REMEDIES} prefixes.")
    return remedies, detector


def with_remedies(remedies: Sequence[Remedy], scorer: Scorer) -> Scorer:
    for remedy in reversed(remedies):
        scorer = RemediedScorer(scorer, remedy)
    return scorer


class RemediedScorer(Scorer):
    """The highest score among a text's pieces. If one piece gets no answer, the text gets none."""

    times_every_text = False

    def __init__(self, inner: Scorer, remedy: Remedy) -> None:
        self.inner, self._remedy = inner, remedy
        self.is_instant, self.is_local = inner.is_instant, inner.is_local
        self.cacheable, self.parallelism = inner.cacheable, inner.parallelism
        facts = inner.facts
        exact = facts.exact_identity and json_digest([facts.exact_identity, remedy.key])
        self.facts = facts.model_copy(
            update={
                "name": f"{remedy.name}:{facts.name}",
                "identity": json_digest([facts.identity, remedy.key]),
                "exact_identity": exact,
                "method": f"{remedy.method} {facts.method}".strip(),
            }
        )

    def __copy__(self) -> RemediedScorer:
        """Releasing a copy must not unload the original's model."""
        twin = object.__new__(RemediedScorer)
        vars(twin).update(vars(self), inner=copy.copy(self.inner))
        return twin

    def exact(self) -> Scorer:
        return RemediedScorer(self.inner.exact(), self._remedy)

    def prepare(self) -> None:
        self.inner.cores = self.cores or self.inner.cores
        self.inner.prepare()
        self.engine = self.inner.engine

    def release(self) -> None:
        self.inner.release()

    def score(self, text: str) -> float:
        outcome = _highest([self.inner.read(p) for p in dict.fromkeys(self._remedy.pieces(text))])
        if isinstance(outcome, Failed):
            raise NoAnswerError(outcome)
        return outcome.score

    def read_many(
        self, texts: Sequence[str], cache: ScoreCache
    ) -> Iterator[tuple[int, ScoreOutcome]]:
        known: dict[str, ScoreOutcome] = {}
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            cut = [
                {text_digest(piece): piece for piece in self._remedy.pieces(text)}
                for text in texts[start : start + _TEXTS_AT_ONCE]
            ]
            new = {d: piece for pieces in cut for d, piece in pieces.items() if d not in known}
            known.update(read_texts(self.inner, new, cache))
            for position, pieces in enumerate(cut, start):
                yield position, _highest([known[digest] for digest in pieces])


def _highest(outcomes: Sequence[ScoreOutcome]) -> ScoreOutcome:
    failed = next((outcome for outcome in outcomes if isinstance(outcome, Failed)), None)
    return failed or checked(Reading(max(o.score for o in outcomes if isinstance(o, Reading))))


def innermost(scorer: Scorer) -> Scorer:
    return innermost(scorer.inner) if isinstance(scorer, RemediedScorer) else scorer
