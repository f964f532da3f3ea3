"""The variants of a detector that the windows study compares."""

from __future__ import annotations

import functools
from contextlib import suppress

from injectscope.core.errors import InputError
from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scorers.hf.scorer import HFScorer
from injectscope.detectors.scorers.remedies import (
    SENTENCE_END,
    RemediedScorer,
    Remedy,
    sentences,
    word_windows,
)
from injectscope.detectors.scorers.resolve import config_of

SIZES = (510, 128, 64)
SENTENCE = "sentence"


def windowed(scorer: Scorer) -> dict[str, Scorer]:
    """By the window's name. Only a Hugging Face classifier has tokens that can be counted here."""
    variants: dict[str, Scorer] = {}
    for size in SIZES:
        if recipe := config_of(scorer):
            with suppress(InputError):  # The window is larger than the model.
                update = {"window": size, "first_window_only": False}
                variants[f"{size} tokens"] = HFScorer(recipe.model_copy(update=update))
        else:
            cut = functools.partial(word_windows, size=size)
            variants[f"{size} words"] = RemediedScorer(scorer, Remedy("windows", cut, size))
    variants[SENTENCE] = RemediedScorer(scorer, Remedy(SENTENCE, sentences, SENTENCE_END.pattern))
    for window, variant in variants.items():
        named = {"name": f"{scorer.facts.name} [{window}]", "identity": variant.facts.identity}
        variant.facts = scorer.facts.model_copy(update=named | {"warnings": ()})
    return variants
