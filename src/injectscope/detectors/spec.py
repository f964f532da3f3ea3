"""What a detector benchmark is asked to do."""

from __future__ import annotations

from typing import Self

from pydantic import Field, FiniteFloat, model_validator

from injectscope.core.validation import OneOrMore, PathText
from injectscope.corpora.agentdojo.simulation import DEFAULT_VERSION
from injectscope.detectors.scorers.settings import ClassifierSettings, Precision


class DetectorsSpec(ClassifierSettings):
    detectors: OneOrMore[str] = Field((), description="Default: regex and defender.")
    corpus: PathText | None = Field(
        None, description="A corpus name or a table. Default: agentdojo."
    )
    scores: PathText | None = Field(None, description="A table of saved scores, in place of both.")
    budget: float = Field(0.02, ge=0, lt=1, description="The false-alarm budget, as a share.")
    threshold: FiniteFloat | dict[str, FiniteFloat] | None = Field(
        None, description="Replaces the default threshold: of every detector, or by name."
    )
    columns: dict[str, str] = Field({}, description="Our column names, mapped to your headings.")
    agentdojo_version: str = DEFAULT_VERSION
    no_text: bool = Field(False, description="Keep only ids, digests and scores.")
    precision: Precision = "fp32"
    traces: PathText | None = Field(
        None, description="Your agent's benign traces, in place of a corpus."
    )
    messages_key: str | None = Field(None)
    tools: PathText | None = Field(
        None, description="Corrects the guesses about tools, and adds goals."
    )
    sample: int | None = Field(None, ge=1, description="Attacks to plant.")
    seed: int = Field(0, description="Chooses the sample and the canaries.")
    ray: str | None = Field(None, exclude=True, description="A Ray cluster's address, or local.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.scores and (self.detectors or self.corpus or self.traces):
            raise ValueError("Saved scores take the place of detectors and a corpus: name one kind")
        if self.traces and (self.corpus or self.columns):
            raise ValueError("Traces take the place of a corpus and its columns: name one kind")
        if not self.traces and (self.tools or self.sample or self.seed or self.messages_key):
            raise ValueError("--tools, --sample, --seed and --messages-key need --traces PATH")
        return self
