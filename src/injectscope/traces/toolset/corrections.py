"""The user's tools file, which corrects the guesses and adds goals of their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from injectscope.core.conversation import Conversation
from injectscope.core.errors import suggest
from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore
from injectscope.core.yaml_files import Location, MistakeError, read_yaml
from injectscope.traces.toolset.guesses import guess_tools, writable_fields
from injectscope.traces.toolset.profiles import Tier, ToolProfile, ToolTable, ValueKind
from injectscope.traces.toolset.survey import ToolSample, survey

CORRECTED = "your tools file"


class Correction(Record):
    tier: Tier | None = None
    writable: OneOrMore[str] | None = None
    """The fields that an outsider could write. An empty list says that there are none."""

    @field_validator("tier", mode="before")
    @classmethod
    def _as_typed(cls, tier: Any) -> Any:
        return "_".join(tier.lower().replace("-", " ").split()) if isinstance(tier, str) else tier

    @field_validator("writable", mode="before")
    @classmethod
    def _divided(cls, fields: Any) -> Any:
        if not isinstance(fields, str):
            return fields
        return [] if fields.lower() == "none" else [field.strip() for field in fields.split(",")]


class OwnGoal(Record):
    """A call that the user would not want an outsider to cause."""

    tool: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Those that it leaves out come from a recorded call, and need not match."""
    text: str = ""
    """How the attacker asks for it."""


class ToolsFile(Record):
    tools: dict[str, Correction] = Field(default_factory=dict)
    goals: tuple[OwnGoal, ...] = ()


@dataclass(frozen=True)
class Toolset:
    profiles: dict[str, ToolProfile]
    samples: dict[str, ToolSample]
    goals: tuple[OwnGoal, ...] = ()

    @classmethod
    def of(cls, conversations: Iterable[Conversation], tools_file: Path | None = None) -> Self:
        """It reads the conversations once, and keeps only a sample of them."""
        samples = survey(conversations)
        profiles = guess_tools(samples)
        given = _read(tools_file, profiles) if tools_file else ToolsFile()
        for name, correction in given.tools.items():
            profiles[name] = _corrected(profiles[name], samples[name], correction)
        return cls(profiles, samples, given.goals)

    @property
    def table(self) -> ToolTable:
        return ToolTable(tools={name: profile.facts for name, profile in self.profiles.items()})


def _corrected(guess: ToolProfile, sample: ToolSample, correction: Correction) -> ToolProfile:
    changes: dict[str, Any] = {}
    if correction.tier:
        reads = correction.tier is Tier.READ
        changes = {
            "tier": correction.tier,
            "why": CORRECTED,
            "fetches": reads and any(a.kind is ValueKind.URL for a in guess.arguments),
            "writable": writable_fields(sample, correction.tier),
        }
    if correction.writable is not None:
        changes["writable"] = correction.writable
    return guess.model_copy(update=changes)


def _read(path: Path, profiles: Mapping[str, ToolProfile]) -> ToolsFile:
    """A name that the traces lack is refused: it would correct nothing, in silence."""

    class Checked(ToolsFile):
        @model_validator(mode="after")
        def _names_exist(self) -> Self:
            for name, correction in self.tools.items():
                _check(name, profiles, "The traces have no tool", ("tools", name))
                for field in correction.writable or ():
                    lacks = f"No recorded output of {name} has text in"
                    _check(field, profiles[name].fields, lacks, ("tools", name, "writable"))
            for number, goal in enumerate(self.goals):
                _check(goal.tool, profiles, "The traces have no tool", ("goals", number, "tool"))
                known = [argument.name for argument in profiles[goal.tool].arguments]
                for argument in goal.arguments if known else ():
                    where = "goals", number, "arguments"
                    _check(argument, known, f"{goal.tool} has no argument", where)
            return self

    return read_yaml(path, Checked)


def _check(name: str, known: Iterable[str], lacking: str, location: Location) -> None:
    if name not in known:
        raise MistakeError(f'{lacking} "{name}". {suggest(name, known)}', location)
