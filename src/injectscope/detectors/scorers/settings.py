"""Settings for Hugging Face classifiers, which every command that runs detectors shares."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore

Precision = Literal["fp32", "int8", "bf16"]


class ClassifierSettings(Record):
    attack_label: OneOrMore[str] = Field(
        (), description="The attack class of hf: detectors, by name or index. Several are added up."
    )
    window: int | None = Field(
        None,
        ge=4,
        description="Tokens in a classifier's window. Default: 510, or less for a smaller model.",
    )
    device: str = Field(
        "cpu",
        pattern="^(cpu|mps|cuda(:\\d+)?)$",
        description="Where classifiers run: cpu, cuda, cuda:N or mps.",
    )
    no_cache: bool = Field(
        default=False, exclude=True, description="Neither read nor write the cache of scores."
    )
