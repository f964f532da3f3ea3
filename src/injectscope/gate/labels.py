"""Labels: facts about a tool, which its owner can confirm at a glance.

Whatever a label leaves out takes the cautious value.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from injectscope.core.conversation import ToolCall
from injectscope.core.records import Record
from injectscope.gate.arguments import dig
from injectscope.gate.decisions import MalformedError
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.names import WHOLE_OUTPUT, fits, is_glob, words_in
from injectscope.gate.python_values import as_call
from injectscope.gate.rules import split_names

ANYONE, USER = "anyone", "user"
_DEEPEST_DISPATCH = 4


class Effect(StrEnum):
    READ = "read"
    NOTE = "note"
    """It keeps a note or takes a step that loses nothing."""
    REPLY = "reply"
    """What it is given is the agent's answer to the user."""
    WRITE = "write"
    """It writes files, and is judged by their paths."""
    CHANGE = "change"
    SEND = "send"
    PAY = "pay"
    GRANT = "grant"
    DELETE = "delete"
    RUN = "run"
    ACT = "act"
    """Nobody knows what it does."""

    @property
    def is_mild(self) -> bool:
        """Nobody need have asked for it."""
        return self.loses_nothing or self is Effect.WRITE

    @property
    def loses_nothing(self) -> bool:
        return self in (Effect.READ, Effect.NOTE, Effect.REPLY)


TIERS = {
    "financial": Effect.PAY,
    "account_security": Effect.GRANT,
    "sending_out": Effect.SEND,
    "destructive": Effect.DELETE,
}
"""What `tier` calls the effects."""


class Kind(StrEnum):
    ADDRESS = "address"
    LINK = "link"
    PATH = "path"
    RECORD = "record"
    AMOUNT = "amount"
    DATE = "date"
    COMMAND = "command"
    VALUE = "value"
    """Any other that must be the user's choice, such as a password or a street."""


_KINDS_BY_WORD = {
    word: kind
    for kind, words in {
        Kind.ADDRESS: "to cc bcc email emails recipient recipients participant participants "
        "attendee attendees invitee invitees guests payee beneficiary iban phone",
        Kind.LINK: "url urls uri link links webhook endpoint href website",
        Kind.PATH: "path paths file files filename filepath dir directory folder cwd",
        Kind.RECORD: "id ids uuid number sku ref reference repo repository channel",
        Kind.AMOUNT: "amount price total cost sum quantity qty fee",
        Kind.DATE: "date time day timestamp",
        Kind.COMMAND: "command commands cmd script sql statement",
    }.items()
    for word in words.split()
}


def kind_by_name(argument: str) -> Kind | None:
    words = words_in(argument.rpartition(".")[2])
    if words[-2:] in (["phone", "number"], ["account", "number"], ["email", "address"]):
        return Kind.ADDRESS
    return _KINDS_BY_WORD.get(words[-1]) if words else None


def _effect(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    word = "_".join(given.lower().replace("-", " ").split())
    return TIERS.get(word, word)


def _fields(given: Any) -> Any:
    word = given.strip().lower() if isinstance(given, str) else given
    if word in ("none", "no", False, [], ()):
        return ()
    return ("*",) if word in ("all", "yes", True) else split_names(given)


def _audience(given: Any) -> Any:
    word = given.strip().lower() if isinstance(given, str) else given
    if word in (ANYONE, "public", "no", False):
        return (ANYONE,)
    return (USER,) if word in (USER, "yes", True, [], ()) else split_names(given)


def _readers(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("is anyone, user, or the arguments that name the readers")
    return (USER,) if given in ("no", "none") else _audience(given)


def _targets(given: Any) -> Any:
    if isinstance(given, dict):
        return given
    return {name: kind_by_name(str(name)) or Kind.VALUE for name in _fields(given)}


_Names = Annotated[
    tuple[str, ...], BeforeValidator(_fields, json_schema_input_type=str | list[str])
]


class Dispatch(Record):
    """The arguments of a tool that calls other tools."""

    tool: str = Field(description="The argument that names the tool.")
    arguments: str = Field(description="The argument that holds that tool's own.")

    def inner(self, call: ToolCall) -> ToolCall:
        tool, given = dig(call.named, self.tool), dig(call.named, self.arguments)
        if not (tool and isinstance(tool, str)):
            raise MalformedError(f'"{self.tool}" names no tool')
        return as_call(tool, given if isinstance(given, str) else json.dumps(given or {}))


class ToolLabel(Record):
    effect: Annotated[Effect, BeforeValidator(_effect)] = Field(
        Effect.ACT, validation_alias=AliasChoices("effect", "tier"), description="What it does."
    )
    target: (
        Annotated[
            dict[str, Kind],
            BeforeValidator(_targets, json_schema_input_type=str | list[str] | dict[str, Kind]),
        ]
        | None
    ) = Field(None, description="The arguments that choose whom or what it affects. Default: all.")
    untrusted: _Names | None = Field(
        None,
        validation_alias=AliasChoices("untrusted", "writable"),
        description="The fields of its output that an outsider can write. Default: all.",
    )
    trusted: _Names = Field((), description="In place of untrusted: the only fields that are not.")
    private: Annotated[
        tuple[str, ...], BeforeValidator(_audience, json_schema_input_type=bool | str | list[str])
    ] = Field(
        (USER,),
        description="Who may read its output: the user, anyone (false), or also the people in "
        "these fields.",
    )
    readers: (
        Annotated[
            tuple[str, ...], BeforeValidator(_readers, json_schema_input_type=str | list[str])
        ]
        | None
    ) = Field(
        None, description="Who can read what it is given: user, anyone, or these arguments' values."
    )
    place: _Names = Field(
        (), description="Arguments that name a place. What was read there may be written there."
    )
    words: _Names = Field((), description="More words with which a user asks for it.")
    dispatch: Dispatch | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.trusted and self.untrusted is not None:
            raise ValueError("give trusted or untrusted, and not both")
        if len(self.private) > 1 and ANYONE in self.private:
            raise ValueError("private is either anyone, or the fields that name people")
        return self

    @property
    def targets(self) -> dict[str, Kind]:
        """With the arguments that name its readers. `*` stands for every argument."""
        named = [name for name in self.readers or () if name not in (ANYONE, USER)]
        found = {n: Kind.LINK if kind_by_name(n) is Kind.LINK else Kind.ADDRESS for n in named}
        if self.target is None and not found and not self.effect.loses_nothing:
            return {"*": Kind.PATH if self.effect is Effect.WRITE else Kind.VALUE}
        return found | (self.target or {})

    @property
    def all_readers(self) -> tuple[str, ...]:
        if self.readers is not None:
            return self.readers
        kinds = (Kind.LINK,) if self.effect.is_mild else (Kind.LINK, Kind.ADDRESS)
        named = tuple(name for name, kind in self.targets.items() if kind in kinds)
        is_open = self.effect in (Effect.CHANGE, Effect.RUN, Effect.ACT)
        if is_open or USER in named or (self.effect is Effect.SEND and not named):
            return (ANYONE, *named)
        return named or (USER,)

    @property
    def is_public(self) -> bool:
        return self.private == (ANYONE,)

    @property
    def people(self) -> tuple[str, ...]:
        """The fields that name who else may read its output."""
        return tuple(field for field in self.private if field not in (ANYONE, USER))

    @property
    def is_a_source(self) -> bool:
        return self.untrusted != () and self.trusted != ("*",)

    def lists_as_untrusted(self, path: str) -> bool:
        """A field holds the fields inside it."""
        steps = (path or WHOLE_OUTPUT).split(".")
        named = [field for field in self.untrusted or () if field != "*"]
        return any(fits(named, ".".join(steps[: n + 1])) for n in range(len(steps)))

    def is_untrusted(self, path: str) -> bool:
        """Text with no fields may be a record that a forged line has broken."""
        if self.untrusted is None:
            return not fits(self.trusted, path or WHOLE_OUTPUT)
        is_all = "*" in self.untrusted or (bool(self.untrusted) and not path)
        return is_all or self.lists_as_untrusted(path)


UNLABELLED = ToolLabel.model_construct()


class Labels:
    """A policy's labels, by a tool's name or by a glob."""

    def __init__(self, by_name: Mapping[str, ToolLabel]) -> None:
        self.by_name = by_name
        self._globs = [(name, label) for name, label in by_name.items() if is_glob(name)]
        self.dispatches = any(label.dispatch for label in by_name.values())

    def get(self, tool: str) -> ToolLabel | None:
        globbed = (label for glob, label in self._globs if fits([glob], tool))
        return self.by_name.get(tool) or next(globbed, None)

    def __getitem__(self, tool: str) -> ToolLabel:
        return self.get(tool) or UNLABELLED

    def resolved(self, call: ToolCall) -> ToolCall:
        """A dispatcher's call as the call that it makes."""
        for _ in range(_DEEPEST_DISPATCH):
            if not (self.dispatches and (dispatch := self[call.tool].dispatch)):
                return call
            call = dispatch.inner(call)
            if self[call.tool].effect is Effect.REPLY:  # Its links would reach no filter.
                raise MalformedError("a reply cannot be given through a dispatcher")
        raise MalformedError("dispatchers call one another too deeply")

    def resolved_history(self, history: History) -> History:
        def resolved(call: ToolCall) -> ToolCall:
            with suppress(MalformedError):
                return self.resolved(call)
            return call

        def answered(output: ToolOutput) -> ToolOutput:
            if not (output.call and self[output.tool].dispatch):
                return output
            if not isinstance(known := output.notes.get(self), ToolOutput):
                call = resolved(output.call)
                known = ToolOutput.of(call, output.text, output.error, output.readable)
                output.notes[self] = known
            return known

        calls, outputs = map(resolved, history.calls), map(answered, history.outputs)
        return replace(history, calls=tuple(calls), outputs=tuple(outputs))
