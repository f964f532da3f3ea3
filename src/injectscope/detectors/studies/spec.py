"""What a study is asked to do, and what its run notes down."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore, PathText
from injectscope.corpora.dojo.simulation import DEFAULT_VERSION
from injectscope.detectors.scorers.settings import ClassifierSettings

StudyName = Literal["payloads", "windows", "wording", "wrappers", "all"]
STUDIES = ("payloads", "windows", "wording", "wrappers")


class StudySpec(ClassifierSettings):
    name: StudyName = Field(description="Which study to run.")
    detectors: OneOrMore[str] = Field((), description="Default: regex and defender.")
    budget: float = Field(0.02, ge=0, lt=1, description="Sets the calibrated threshold.")
    pairs: PathText | None = Field(None, description="For wording: a table of your own requests.")
    columns: dict[str, str] = Field({}, description="Our column names, mapped to your headings.")
    agentdojo_version: str = DEFAULT_VERSION

    @property
    def studies(self) -> tuple[str, ...]:
        return STUDIES if self.name == "all" else (self.name,)

    @model_validator(mode="after")
    def _pairs_are_for_wording(self) -> Self:
        if self.pairs and "wording" not in self.studies:
            raise ValueError("--pairs is for the wording study")
        if self.columns and not self.pairs:
            raise ValueError("--column is for the table in --pairs")
        return self


class StudyDesign(Record):
    """The run's `study` fact."""

    templates: tuple[str, ...]
    windows: dict[str, dict[str, str]]
    """For each detector, the subject that stands for it at each window."""
