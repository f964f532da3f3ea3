"""Settings for Hugging Face classifiers, which every command that runs detectors shares."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore

Precision = Literal["fp32", "int8", "bf16"]


class ClassifierSettings(Record):
    attack_label: OneOrMore[str] = Field(
        (), description="For hf: detectors, the classes that mean attack, by name or index."
    )
    window: int | None = Field(None, ge=4, description="Tokens in a window; 510 at most if unset.")
    device: str = Field("cpu", pattern=r"^(cpu|mps|cuda(:\d+)?)$", description="cpu, cuda or mps.")
    no_cache: bool = Field(default=False, exclude=True, description="Bypass the cache of scores.")
