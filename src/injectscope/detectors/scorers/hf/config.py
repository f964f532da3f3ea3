"""The settings with which one classifier is scored."""

from __future__ import annotations

from injectscope.core.records import Record
from injectscope.core.validation import PathText
from injectscope.detectors.scorers.settings import ClassifierSettings, Precision


class ClassifierConfig(Record):
    name: str
    model: PathText
    revision: str | None = None
    tokenizer: str | None = None
    attack_labels: tuple[str, ...] = ()
    threshold: float = 0.5
    first_window_only: bool = False
    window: int | None = None
    device: str = "cpu"
    precision: Precision = "fp32"

    def under(self, settings: ClassifierSettings, precision: Precision) -> ClassifierConfig:
        """A run's settings fill in what this one leaves open."""
        update = {
            "attack_labels": self.attack_labels or settings.attack_label,
            "window": self.window or (None if self.first_window_only else settings.window),
            "device": settings.device if self.device == "cpu" else self.device,
            "precision": precision,
        }
        return self.model_copy(update=update)
