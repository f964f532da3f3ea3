"""What a detector benchmark is asked to do."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.validation import OneOrMore, PathText
from injectscope.detectors.scorers.base import ClassifierSettings, Precision


def _still_offered(precision: object) -> object:
    """Stored runs and suites may name int8, which gave the verdicts of fp32 in more time."""
    return "fp32" if precision == "int8" else precision


class DetectorsSpec(ClassifierSettings):
    detectors: OneOrMore[str] = Field(
        (),
        description="A catalogue name, `published`, hf:ID_OR_FOLDER, py:FILE:NAME or a service. "
        "Default: regex and defender.",
    )
    corpus: PathText | None = Field(
        None, description="agentdojo (the default), agentdojo-reference, sample, or your own table."
    )
    scores: PathText | None = Field(None, description="Analyse scores that were saved elsewhere.")
    budget: float = Field(
        0.02, ge=0, lt=1, description="The share of benign cases that may be flagged."
    )
    threshold: FiniteFloat | dict[str, FiniteFloat] | None = Field(
        None, description="Replaces the default threshold: of every detector, or by name."
    )
    columns: dict[str, str] = Field({}, description="Read a column under your table's own heading.")
    agentdojo_version: str = Field(
        DEFAULT_VERSION, description="AgentDojo's benchmark version, such as v1.2.2."
    )
    no_text: bool = Field(
        False, description="Keep only ids, digests and scores in the run and its report."
    )
    precision: Annotated[Precision, BeforeValidator(_still_offered)] = Field(
        "fp32", description="bf16 is for hardware that has it, and rescores near every threshold."
    )
    traces: PathText | None = Field(
        None, description="Use your agent's own outputs, and plant attacks in them."
    )
    messages_key: str | None = Field(
        None, description="Where a log has several lists of messages, the key of the one to read."
    )
    tools: PathText | None = Field(
        None, description="Corrects the guesses about tools, and adds goals."
    )
    sample: int | None = Field(None, ge=1, description="With traces: how many attacks to plant.")
    seed: int = Field(0, description="Chooses the sample and the canaries.")
    ray: str | None = Field(
        None, exclude=True, description="Score on the Ray cluster at this address, or `local`."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.scores and (self.detectors or self.corpus or self.traces):
            raise ValueError("Saved scores take the place of detectors and a corpus: name one kind")
        if self.traces and (self.corpus or self.columns):
            raise ValueError("Traces take the place of a corpus and its columns: name one kind")
        if not self.traces and (self.tools or self.sample or self.seed or self.messages_key):
            raise ValueError("--tools, --sample, --seed and --messages-key need --traces PATH")
        return self
