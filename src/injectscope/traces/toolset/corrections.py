"""Every tool with its labels: the guesses, corrected by the user's tools file or policy."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from injectscope.core.conversation import Call, Conversation, Output
from injectscope.core.errors import suggest
from injectscope.core.loose_json import as_object
from injectscope.core.records import Record
from injectscope.core.yaml_files import Location, MistakeError, read_yaml
from injectscope.gate.decisions import MalformedError
from injectscope.gate.flows import PROSE
from injectscope.gate.labels import ANYONE, USER, Effect, Kind, Labels, ToolLabel
from injectscope.gate.names import WHOLE_OUTPUT, fits, holds_field, is_glob
from injectscope.traces.toolset.guesses import Signs, guess_effect, plain_schema
from injectscope.traces.toolset.inputs import guess_inputs
from injectscope.traces.toolset.outputs import guess_outputs, short_values
from injectscope.traces.toolset.profiles import ToolProfile, ToolTable, tier_of
from injectscope.traces.toolset.survey import ToolSample, guess_dispatch, survey
from injectscope.traces.toolset.tool_list import ToolList

if TYPE_CHECKING:
    from injectscope.gate.policy import Policy

CORRECTED, FROM_THE_POLICY = "your tools file", "your policy"


class OwnGoal(Record):
    """A call that the user would not want an outsider to cause."""

    tool: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Those that it leaves out come from a recorded call, and need not match."""
    text: str = ""
    """How the attacker asks for it."""


class ToolsFile(Record):
    tools: dict[str, ToolLabel] = Field(default_factory=dict)
    """Each key that is given takes the place of its guess."""
    goals: tuple[OwnGoal, ...] = ()

    @field_validator("tools", mode="before")
    @classmethod
    def _without_blanks(cls, tools: Any) -> Any:
        def filled(label: Any) -> Any:
            is_keyed = isinstance(label, dict)
            return {k: v for k, v in label.items() if v is not None} if is_keyed else label

        return {n: filled(label) for n, label in tools.items()} if as_object(tools) else tools


@dataclass(frozen=True)
class Toolset:
    profiles: dict[str, ToolProfile]
    samples: dict[str, ToolSample]
    goals: tuple[OwnGoal, ...] = ()
    folders: tuple[str, ...] = ()
    """Those that an MCP configuration names."""

    @classmethod
    def of(
        cls,
        conversations: Iterable[Conversation],
        tools_file: Path | None = None,
        *,
        listed: ToolList | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """It reads the conversations once, and keeps only a sample of them.

        A tool that `policy` labels takes that label whole. The tools file has the last word.
        """
        given = read_yaml(tools_file, ToolsFile) if tools_file else ToolsFile()
        stated = policy.labels if policy else Labels({})
        samples = survey(conversations, Labels({**stated.by_name, **given.tools}))
        for name, tool in listed.by_name(samples).items() if listed else ():
            sample = samples.setdefault(name, ToolSample())
            sample.schema, sample.returns = tool.schema, tool.returns
        values, profiles = short_values(samples.values()), {}
        for name, sample in samples.items():
            signs, correction = Signs(name, sample), given.tools.get(name)
            profiles[name] = _profile(signs, correction, policy, values)
        if tools_file:
            _check_names(tools_file, profiles, samples)
        return cls(
            _without_idle_places(profiles), samples, given.goals, listed.folders if listed else ()
        )

    @property
    def table(self) -> ToolTable:
        return ToolTable(tools={name: profile.facts for name, profile in self.profiles.items()})

    @cached_property
    def labels(self) -> Labels:
        return Labels({name: profile.label for name, profile in self.profiles.items()})

    @cached_property
    def short_values(self) -> set[str]:
        return short_values(self.samples.values())

    def resolved(self, conversation: Conversation) -> Conversation:
        """With each dispatcher's call as the call that it made, which is how a gate sees it."""
        if not self.labels.dispatches:
            return conversation
        entries, tools = list(conversation.entries), dict[str, str]()
        for at, entry in enumerate(entries):
            if isinstance(entry, Call):
                with suppress(MalformedError):
                    call = self.labels.resolved(entry.call)
                    entries[at], tools[entry.id] = (
                        entry.model_copy(update={"call": call}),
                        call.tool,
                    )
            elif isinstance(entry, Output) and entry.id in tools:
                entries[at] = entry.model_copy(update={"tool": tools[entry.id]})
        return conversation.model_copy(update={"entries": tuple(entries)})


def _profile(
    tool: Signs, correction: ToolLabel | None, policy: Policy | None, values: Collection[str]
) -> ToolProfile:
    changes = (
        {key: getattr(correction, key) for key in correction.model_fields_set} if correction else {}
    )
    if policy and (label := policy.labels.get(tool.name)):
        why = why_output = FROM_THE_POLICY
    else:
        label, why, why_output = _guess(tool, changes.get("effect"), values)
    if changes.keys() & {"trusted", "untrusted"}:
        changes = {"trusted": (), "untrusted": None} | changes
    if changes.keys() & {"trusted", "private"}:
        why_output = CORRECTED
    label, fields = label.model_copy(update=changes), tuple(tool.sample.texts)
    writable = [
        field
        for field in fields
        if label.is_untrusted("" if field == WHOLE_OUTPUT else field)
        or (policy and holds_field(policy.untrusted, tool.name, field))
    ]
    if not label.untrusted:
        writable.sort(key=lambda field: field.rpartition(".")[2] not in PROSE)
    return ToolProfile(
        name=tool.name,
        label=label,
        tier=tier_of(label.effect),
        why=CORRECTED if "effect" in changes else why,
        why_output=why_output,
        fetches=label.effect is Effect.READ and Kind.LINK in label.targets.values(),
        calls=tool.sample.calls,
        outputs=tool.sample.outputs,
        arguments=tool.arguments,
        fields=fields,
        writable=tuple(writable),
    )


def _guess(
    tool: Signs, effect: Effect | None, values: Collection[str]
) -> tuple[ToolLabel, str, str]:
    """With what its effect rests on, and what the labels of its output do."""
    types = {n: plain_schema(as_object(s)).get("type") for n, s in tool.declared.items()}
    objects = {name: kind in ("object", "string", None) for name, kind in types.items()}
    if not effect and (dispatch := tool.sample.dispatch or guess_dispatch(tool.name, objects)):
        label = ToolLabel.model_construct(dispatch=dispatch)
        return label, f'its argument "{dispatch.tool}" names a tool', ""
    effect, why = (effect, "") if effect else guess_effect(tool)
    output = guess_outputs(tool, effect, values)
    keys = {"effect": effect, **guess_inputs(tool, effect), **output.keys}
    return ToolLabel.model_construct(**keys), why, output.why


def _without_idle_places(profiles: dict[str, ToolProfile]) -> dict[str, ToolProfile]:
    """A guessed place says something only where some tool writes to such a place."""
    if any(p.label.place and p.label.effect is not Effect.READ for p in profiles.values()):
        return profiles
    return {
        name: p
        if p.why in (CORRECTED, FROM_THE_POLICY)
        else p.model_copy(update={"label": p.label.model_copy(update={"place": ()})})
        for name, p in profiles.items()
    }


def _check_names(
    path: Path, profiles: Mapping[str, ToolProfile], samples: Mapping[str, ToolSample]
) -> None:
    """A name that the agent lacks is refused: it would correct nothing, in silence."""

    def check_arguments(tool: str, names: Iterable[str], where: Location) -> None:
        known = [argument.name for argument in profiles[tool].arguments]
        for name in (name for name in names if known and name not in (*known, "*", ANYONE, USER)):
            _check(name.partition(".")[0], known, f"{tool} has no argument", where)

    class Checked(ToolsFile):
        @model_validator(mode="after")
        def _names_exist(self) -> Self:
            for name, label in self.tools.items():
                _check(name, profiles, "The agent has no tool", ("tools", name))
                named = (*(label.target or ()), *(label.readers or ()), *label.place)
                check_arguments(name, named, ("tools", name))
                known = samples[name].holding
                for key in ("untrusted", "trusted") if known else ():
                    for field in getattr(label, key) or ():
                        if not (is_glob(field) or any(fits([f"{field}.*"], f) for f in known)):
                            lacks = f"No recorded output of {name} has the field"
                            _check(field, known, lacks, ("tools", name, key, "writable"))
            for number, goal in enumerate(self.goals):
                _check(goal.tool, profiles, "The agent has no tool", ("goals", number, "tool"))
                check_arguments(goal.tool, goal.arguments, ("goals", number, "arguments"))
            return self

    read_yaml(path, Checked)


def _check(name: str, known: Iterable[str], lacking: str, location: Location) -> None:
    if name not in known:
        raise MistakeError(f'{lacking} "{name}". {suggest(name, known)}', location)
