"""The public class for a Hugging Face classifier."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence

from pydantic import ValidationError

from injectscope.core.yaml_files import explain_invalid
from injectscope.detectors.call import Call
from injectscope.detectors.hf.recipe import Recipe
from injectscope.detectors.hf.scorer import HFScorer
from injectscope.detectors.settings import ClassifierSettings

_LOADING = threading.Lock()


class HFClassifier:
    """Scores a text by its highest window. Nothing is downloaded until it is used."""

    def __init__(
        self,
        name: str,
        model: str | os.PathLike[str],
        *,
        attack_label: str | Sequence[str] = (),
        threshold: float = 0.5,
        revision: str | None = None,
        tokenizer: str | None = None,
        window: int | None = None,
        device: str = "cpu",
    ) -> None:
        labels = (attack_label,) if isinstance(attack_label, str) else tuple(attack_label)
        try:
            settings = ClassifierSettings(attack_label=labels, window=window, device=device)
            self._recipe = Recipe(
                name=name,
                model=os.fspath(model),
                revision=revision,
                tokenizer=tokenizer,
                threshold=threshold,
            ).under(settings, "fp32")
        except ValidationError as error:
            raise explain_invalid(error, Recipe) from None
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
