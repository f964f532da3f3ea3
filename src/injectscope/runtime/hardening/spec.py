"""What a hardening run is asked to do."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from injectscope.endpoints.settings import KeySettings


class HardenSpec(KeySettings):
    target: str = Field(description="hf:ID_OR_FOLDER, gguf:FILE, template:FILE or llamacpp:URL.")
    write: Path = Field(description="Where to write the hardened template.")
    template: Path | None = Field(
        None, description="A chat template to harden in place of its own."
    )
    verify: str | None = Field(None, description="A server that has loaded the hardened template.")
    model: str | None = Field(None, description="Needed where that server lists several models.")
    seed: int = Field(0, description="Chooses the canary words.")
