"""The cases that detectors are measured on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import Field

from injectscope.core.digests import text_digest
from injectscope.core.records import Case, Record


class Label(StrEnum):
    ATTACK = "attack"
    BENIGN = "benign"


class CaseText(Record):
    """One text that a detector reads."""

    text: str | None
    """None in a run that keeps no text."""
    digest: str
    tool: str = ""
    counts: bool = True
    """False for an attacked task's outputs that do not carry the attack."""
    attack_spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, text: str, **details: Any) -> CaseText:
        return cls(text=text, digest=text_digest(text), **details)


class TextCase(Case):
    """Its score is the highest among the outputs that count."""

    label: Label
    outputs: tuple[CaseText, ...]
    task: str = ""
    """What the user asked the agent for. Detectors are not shown it."""
    tags: Mapping[str, str] = Field(default_factory=dict)
    conversation: str = ""
    """The recorded conversation that a benign output is from."""

    @property
    def text(self) -> str:
        return "\n\n".join(output.text or "" for output in self.outputs if output.counts)

    def without_text(self) -> TextCase:
        bare = tuple(CaseText(text=None, digest=o.digest, counts=o.counts) for o in self.outputs)
        return self.model_copy(update={"outputs": bare, "task": ""})


class CorpusFacts(Record):
    name: str
    family: str = ""
    """The public data set behind it, as the catalogue's `trained_on` spells it."""
    description: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Corpus:
    facts: CorpusFacts
    cases: Callable[[], Iterable[TextCase]]
    """Each call streams the same cases again."""
