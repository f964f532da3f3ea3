"""What a runtime run is asked to do."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from injectscope.core.validation import OneOrMore
from injectscope.endpoints.settings import KeySettings
from injectscope.runtime.conversation import Point


class RuntimeSpec(KeySettings):
    target: str = Field(
        description="hf:ID_OR_FOLDER, gguf:FILE, mistral:FILE, template:FILE, py:FILE:NAME, or "
        "llamacpp:, vllm:, sglang:, ollama: or openai: and a URL."
    )
    model: str | None = Field(None, description="Needed where a server lists several models.")
    template: Path | None = Field(
        None, description="Try this chat template on an hf: or gguf: target."
    )
    probes: Path | None = Field(None, description="A YAML file of conversations and probes.")
    only: OneOrMore[str] = Field((), description="Run only these probes. Default: all.")
    points: OneOrMore[Point] = Field((), description="Probe only these points. Default: all.")
    sanitisers: OneOrMore[str] = Field(
        (),
        description="Also probe behind this filter: py:FILE:NAME, or the example strip-once, "
        "strip-all, strip-then-nfkc or break-up.",
    )
    live: bool = Field(False, description="Also ask the model, and compare its compliance.")
    seed: int = Field(0, description="Chooses the canary words.")
