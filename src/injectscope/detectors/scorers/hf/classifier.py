"""The public class for a Hugging Face classifier."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from injectscope.core.files import PathName
from injectscope.core.validation import validated
from injectscope.detectors.scorers.hf.config import ClassifierConfig
from injectscope.detectors.scorers.hf.scorer import HFScorer
from injectscope.detectors.scorers.protocol import Call
from injectscope.detectors.scorers.settings import ClassifierSettings

_LOADING = threading.Lock()


class HFClassifier:
    """Scores a text by its highest window. Nothing is downloaded until it is used."""

    def __init__(
        self,
        name: str,
        model: PathName,
        *,
        attack_label: str | Sequence[str] = (),
        threshold: float = 0.5,
        revision: str | None = None,
        tokenizer: str | None = None,
        window: int | None = None,
        device: str = "cpu",
    ) -> None:
        settings = {"attack_label": attack_label, "window": window, "device": device}
        recipe = {"name": name, "model": model, "revision": revision, "tokenizer": tokenizer}
        self._recipe = validated(ClassifierConfig, recipe | {"threshold": threshold}).under(
            validated(ClassifierSettings, settings), "fp32"
        )
        self._scorer: HFScorer | None = None

    @property
    def name(self) -> str:
        return self._recipe.name

    @property
    def threshold(self) -> float:
        return self._recipe.threshold

    def score(self, call: Call) -> float:
        with _LOADING:
            self._scorer = self._scorer or HFScorer(self._recipe)
            self._scorer.prepare()
        return self._scorer.score(call.as_text())
