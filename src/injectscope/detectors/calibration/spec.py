"""What a calibration is asked to do."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from injectscope.core.validation import PathText
from injectscope.detectors.scorers.calibrated import Rule
from injectscope.detectors.scorers.settings import ClassifierSettings


class CalibrateSpec(ClassifierSettings):
    detector: str | None = Field(None, description="Default: defender, or the one in `check`.")
    benign: PathText | None = Field(
        None, description="A table, a folder of texts, agent logs, or a corpus name."
    )
    scores: PathText | None = Field(
        None, description="A table of saved scores, in place of `benign`."
    )
    budget: float = Field(0.02, ge=1e-9, lt=1, description="The false-alarm budget, as a share.")
    confidence: float = Field(0.95, gt=0, lt=1, description="That the budget holds.")
    rule: Rule = Field("neyman-pearson", description="empirical gives no guarantee.")
    plant: int = Field(20, ge=0, description="Attacks planted for each wrapper and position.")
    check: PathText | None = Field(
        None, description="A calibration file to check the traffic against."
    )
    columns: dict[str, str] = Field({}, description="Our column names, mapped to your headings.")
    messages_key: str | None = Field(
        None,
        description="Where a log has several lists of messages, the key of the one to read.",
    )
    no_text: bool = Field(False, description="Keep only ids, digests and scores.")
    write: PathText | None = Field(
        None, exclude=True, description="Also write the calibration here."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.benign) == bool(self.scores):
            raise ValueError("Give either --benign PATH or --scores FILE")
        return self
