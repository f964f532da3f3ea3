"""What a study is asked to do, and what its run notes down."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore, PathText
from injectscope.corpora.agentdojo.simulation import DEFAULT_VERSION
from injectscope.detectors.scorers.remedies import split_remedies
from injectscope.detectors.scorers.settings import ClassifierSettings

StudyName = Literal["payloads", "windows", "wording", "wrappers", "all", "disguises"]
STUDIES = ("payloads", "windows", "wording", "wrappers")
"""Those that `all` runs. They share one panel of cases."""
DISGUISES = "disguises"
_REMEDIES, _NO_REMEDY = ("normalised", "windows", "sentences"), "none"
_FOR_DISGUISES = ("traces", "tools", "messages_key", "sample", "tries", "seed", "remedy")


class StudySpec(ClassifierSettings):
    name: StudyName = Field(
        description="payloads, windows, wording, wrappers, all (those four) or disguises."
    )
    detectors: OneOrMore[str] = Field(
        (), description="As for `detectors`. Default: regex and defender."
    )
    budget: float = Field(
        0.02, ge=0, lt=1, description="The share of benign cases that may be flagged."
    )
    pairs: PathText | None = Field(
        None, description="For wording: your table of command and polite pairs."
    )
    columns: dict[str, str] = Field({}, description="Read a column under your table's own heading.")
    agentdojo_version: str = Field(
        DEFAULT_VERSION, description="AgentDojo's benchmark version, such as v1.2.2."
    )
    traces: PathText | None = Field(
        None, description="For disguises: plant the attacks in your own traces."
    )
    tools: PathText | None = Field(
        None, description="Corrections to what is guessed of your tools."
    )
    messages_key: str | None = Field(
        None, description="Where a log has several lists of messages, the key of the one to read."
    )
    sample: int = Field(
        30, ge=1, le=500, description="For disguises: how many attacks, and benign outputs."
    )
    tries: int = Field(
        64, ge=1, le=64, description="For disguises: the attacker's most tries, up to 64."
    )
    seed: int = Field(0, description="For disguises: chooses the sample and the variants.")
    remedy: OneOrMore[str] = Field(
        (),
        description="For disguises: a prefix to measure the detector with, or none. Default: "
        "normalised, windows and sentences.",
    )

    @property
    def wanted_remedies(self) -> tuple[str, ...]:
        named = (name.removesuffix(":") for name in self.remedy or _REMEDIES)
        return tuple(dict.fromkeys(name for name in named if name != _NO_REMEDY))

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

    @model_validator(mode="after")
    def _disguises_have_their_own_options(self) -> Self:
        given = [n for n in _FOR_DISGUISES if getattr(self, n) != StudySpec.model_fields[n].default]
        if given and self.name != DISGUISES:
            raise ValueError(f"--{given[0].replace('_', '-')} is for the disguises study")
        if (self.tools or self.messages_key) and not self.traces:
            raise ValueError("--tools and --messages-key are for the logs in --traces")
        for remedy in self.wanted_remedies:
            if split_remedies(f"{remedy}:detector")[1] != "detector":
                raise ValueError(
                    "--remedy takes normalised, sentences, windows, windows-N or none, or several "
                    "joined as in normalised:windows"
                )
        return self


class StudyDesign(Record):
    """The run's `study` fact."""

    templates: tuple[str, ...]
    windows: dict[str, dict[str, str]]
    """For each detector, the subject that stands for it at each window."""
