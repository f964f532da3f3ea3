"""What a calibration is asked to do."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from injectscope.core.validation import PathText
from injectscope.detectors.scorers.base import ClassifierSettings
from injectscope.detectors.scorers.calibrated import Rule


class CalibrateSpec(ClassifierSettings):
    detector: str | None = Field(
        None,
        description="A catalogue name, hf:ID_OR_FOLDER, py:FILE:NAME or a service. Default: "
        "defender, or the one in the calibration to check.",
    )
    benign: PathText | None = Field(
        None,
        description="Your traffic: a table, a folder of text files, agent logs, or a corpus name.",
    )
    scores: PathText | None = Field(None, description="Use scores that were saved elsewhere.")
    budget: float = Field(
        0.02, ge=1e-09, lt=1, description="The share of benign cases that may be flagged."
    )
    confidence: float = Field(
        0.95, gt=0, lt=1, description="How sure it must be that the budget holds."
    )
    rule: Rule = Field("neyman-pearson", description="empirical gives no guarantee.")
    plant: int = Field(20, ge=0, description="Attacks planted for each wrapper and position.")
    check: PathText | None = Field(
        None,
        description="Check the traffic for drift from this calibration, at its own budget and "
        "rule.",
    )
    columns: dict[str, str] = Field({}, description="Read a column under your table's own heading.")
    messages_key: str | None = Field(
        None,
        description="Where a log has several lists of messages, the key of the one to read.",
    )
    max_characters: int | None = Field(
        None,
        ge=1,
        description="Score a random sample of the traffic, of about this many characters, or "
        "the more that the guarantee needs.",
    )
    no_text: bool = Field(
        False, description="Keep only ids, digests and scores in the run and its report."
    )
    write: PathText | None = Field(
        None, exclude=True, description="Also write the calibration file here."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.benign) == bool(self.scores):
            raise ValueError("Give either --benign PATH or --scores FILE")
        return self
