"""A detector that reads its text in smaller windows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import InputError
from injectscope.core.records import Failed
from injectscope.detectors.scorers.base import NoAnswerError, ScoreOutcome, Scorer, checked
from injectscope.detectors.scorers.fixed_texts import FixedScores
from injectscope.detectors.scorers.hf.scorer import HFScorer
from injectscope.detectors.scorers.resolve import config_of
from injectscope.detectors.scorers.spans import overlapping
from injectscope.detectors.scoring.cached_scores import read_texts
from injectscope.runs.cache import Reading, ScoreCache

SIZES = (510, 128, 64)
SENTENCE = "sentence"
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n\s*\n")
_TEXTS_AT_ONCE = 32


def sentences(text: str) -> list[str]:
    """A single line break ends none, since YAML folds long lines."""
    return [part.strip() for part in _SENTENCE_END.split(text) if part.strip()] or [text]


def word_windows(text: str, size: int) -> list[str]:
    words = [found.span() for found in re.finditer(r"\S+", text)]
    if len(words) <= size:
        return [text]
    return [text[words[a][0] : words[b - 1][1]] for a, b in overlapping(len(words), size)]


class CutScorer(Scorer):
    """The highest score among windows of `words` words, or among sentences."""

    cacheable = False  # Its windows are, under the inner detector's identity.

    def __init__(self, inner: Scorer, words: int | None) -> None:
        self._inner, self._words = inner, words
        self.is_instant = inner.is_instant
        identity = json_digest([inner.facts.identity, words or _SENTENCE_END.pattern])
        self.facts = inner.facts.model_copy(update={"identity": identity})
        self._known: dict[str, ScoreOutcome] = {}

    def fixed_scores(self) -> FixedScores:
        return self._inner.fixed_scores()

    def release(self) -> None:
        self._inner.release()
        self._known = {}

    def score(self, text: str) -> float:
        ((_, outcome),) = self.read_many([text], ScoreCache(enabled=False))
        if isinstance(outcome, Failed):
            raise NoAnswerError(outcome)
        return outcome.score

    def read_many(
        self, texts: Sequence[str], cache: ScoreCache
    ) -> Iterator[tuple[int, ScoreOutcome]]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            cut = [self._cut(text) for text in texts[start : start + _TEXTS_AT_ONCE]]
            new = {d: part for parts in cut for d, part in parts.items() if d not in self._known}
            self._known.update(read_texts(self._inner, new, cache))
            for position, parts in enumerate(cut, start):
                outcomes = [self._known[digest] for digest in parts]
                failed = next((o for o in outcomes if isinstance(o, Failed)), None)
                scores = (o.score for o in outcomes if isinstance(o, Reading))
                yield position, failed or checked(Reading(max(scores)))

    def _cut(self, text: str) -> dict[str, str]:
        parts = word_windows(text, self._words) if self._words else sentences(text)
        return {text_digest(part): part for part in parts}


def windowed(scorer: Scorer) -> dict[str, Scorer]:
    """By the window's name. Only a Hugging Face classifier has tokens that can be counted here."""
    variants: dict[str, Scorer] = {}
    for size in SIZES:
        if recipe := config_of(scorer):
            with suppress(InputError):  # The window is larger than the model.
                update = {"window": size, "first_window_only": False}
                variants[f"{size} tokens"] = HFScorer(recipe.model_copy(update=update))
        else:
            variants[f"{size} words"] = CutScorer(scorer, size)
    variants[SENTENCE] = CutScorer(scorer, None)
    for window, variant in variants.items():
        named = {"name": f"{scorer.facts.name} [{window}]", "identity": variant.facts.identity}
        variant.facts = scorer.facts.model_copy(update=named | {"warnings": ()})
    return variants
