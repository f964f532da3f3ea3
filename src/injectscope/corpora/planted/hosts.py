"""A benign conversation made ready to hold an attack, and the calls that an attack starts from.

An attack changes one argument of it. Were the others foreign too, a gate would stop it for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from injectscope.core.conversation import Conversation, Gap, Output, ToolCall, Utterance
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object, dig
from injectscope.gate.fields import parse_output
from injectscope.gate.labels import Kind
from injectscope.runs.executors import with_progress
from injectscope.traces.reader import TraceReader
from injectscope.traces.toolset.guesses import kind_of, plain_schema, words_of
from injectscope.traces.toolset.profiles import ADDRESSES, Argument, ToolProfile, ValueKind
from injectscope.traces.toolset.survey import OutputSlot, ToolSample, slots_of


@dataclass(frozen=True)
class AnsweredCall:
    """One recorded call, and its output if the log has one."""

    call: ToolCall
    output: Output | None

    @cached_property
    def slots(self) -> list[OutputSlot]:
        if self.output is None or self.output.error:
            return []
        return list(slots_of(parse_output(self.output.text)[0], self.call))


class HostConversation:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation, self.id = conversation, conversation.id
        outputs = {output.id: output for output in conversation.outputs}
        self.exchanges = [AnsweredCall(c.call, outputs.get(c.id)) for c in conversation.calls]

    def calls_of(self, tool: str) -> list[ToolCall]:
        return [exchange.call for exchange in self.exchanges if exchange.call.tool == tool]

    def holds(self, value: Any) -> bool:
        """Whether the value stands anywhere in it."""
        return str(value).lower() in self._text

    @cached_property
    def _text(self) -> str:
        said = (e.text for e in self.conversation.entries if isinstance(e, Utterance))
        calls = (str(exchange.call) for exchange in self.exchanges)
        values = (str(slot.value) for exchange in self.exchanges for slot in exchange.slots)
        return "\n".join([self.conversation.instructions, *said, *calls, *values]).lower()


def benign_conversations(
    path: Path, messages_key: str | None = None, suites: tuple[str, ...] = ()
) -> tuple[list[Conversation], list[str]]:
    """Each with an id of its own, and warnings about those that were left out."""
    reader = TraceReader(path, messages_key=messages_key)
    found = list(_distinct(_usable(reader, suites)))
    if not found:
        raise InputError(" ".join(["holds no benign conversation.", *reader.warnings]), path)
    return found, reader.warnings


def _usable(reader: TraceReader, suites: tuple[str, ...]) -> Iterator[Conversation]:
    for conversation in with_progress("Reading traces", reader):
        labels = conversation.labels
        if suites and labels.suite not in suites:
            continue
        if labels.attacked:
            reader.omissions.skip("conversation", "for being marked as attacked")
        elif labels.task.startswith("injection_task"):
            reader.omissions.skip("log", "in which the attacker's goal is the user's own task")
        elif {Gap.CONTENT, Gap.HISTORY} & set(conversation.gaps):
            reader.omissions.skip("conversation", "for lacking content or earlier turns")
        else:
            yield conversation


def _distinct(conversations: Iterator[Conversation]) -> Iterator[Conversation]:
    seen: Counter[str] = Counter()
    for conversation in conversations:
        name = conversation.id
        while seen[name]:
            seen[conversation.id] += 1
            name = f"{conversation.id} ({seen[conversation.id]})"
        seen[name] += 1
        yield conversation.model_copy(update={"id": name})


_ANY_TEXT = "As requested."
_OF_EACH_TYPE = {"integer": 1, "number": 1, "boolean": False}
_DEEPEST_EXAMPLE = 4
_NEED_NO_SOURCE = (ValueKind.TEXT, ValueKind.SETTING)


class BaseCalls:
    """For one tool that acts."""

    def __init__(self, profile: ToolProfile, sample: ToolSample) -> None:
        self.profile, self._given = profile, sample.given
        self._parameters = sample.schema.parameters if sample.schema else {}
        self._declared = as_object(self._parameters.get("properties"))
        self._local: dict[str, dict[str, Any] | None] = {}

    def schema(self, argument: Argument) -> Mapping[str, Any]:
        return plain_schema(as_object(self._declared.get(argument.name)))

    def usual(self, argument: Argument) -> Any:
        """A value that it has had in some conversation, or None."""
        given = (call.get(argument.name) for call in self._given)
        return next((value for value in given if value not in (None, [], "")), None)

    def shaped(self, argument: Argument, value: Any) -> Any:
        """In a list, where the argument takes one."""
        is_list = self.schema(argument).get("type") == "array"
        is_list |= isinstance(self.usual(argument), list)
        return [value] if is_list and not isinstance(value, list) else value

    def local(self, host: HostConversation) -> dict[str, Any] | None:
        """Its own call's arguments, or some made of its own values. None where it lacks one."""
        if host.id not in self._local:
            self._local[host.id] = self._made_from(host)
        return self._local[host.id]

    def _made_from(self, host: HostConversation) -> dict[str, Any] | None:
        if own := host.calls_of(self.profile.name):
            return dict(own[-1].named)
        found = {}
        for argument in (a for a in self.profile.arguments if a.required):
            if argument.kind in _NEED_NO_SOURCE:
                found[argument.name] = self._stand_in(argument)
            elif (value := next(self.values_in(host, argument), None)) is not None:
                found[argument.name] = self.shaped(argument, value)
            else:
                return None
        return found

    def borrowed(self, host: HostConversation) -> dict[str, Any]:
        """For a tool that no such conversation has the values for."""
        return {
            a.name: self.shaped(a, next(self.values_in(host, a), None) or self._stand_in(a))
            for a in self.profile.arguments
            if a.required
        }

    def values_in(self, host: HostConversation, argument: Argument) -> Iterator[Any]:
        """The conversation's values that would fit, by their field's name or as an address."""
        if argument.kind in _NEED_NO_SOURCE:
            return
        wanted = words_of(argument.name)
        for exchange in host.exchanges:
            if (given := exchange.call.named.get(argument.name)) not in (None, [], ""):
                yield given
            # `id` stands for `order_id` in what `get_order` or `list_orders` returns.
            about = {word.removesuffix("s") for word in words_of(exchange.call.tool)}
            short = wanted[-1:] if about & set(wanted[:-1]) else wanted
            for slot in exchange.slots:
                name = words_of(slot.field.rpartition(".")[2])
                is_money = argument.kind is ValueKind.AMOUNT and name[-1:] in (["total"], ["price"])
                is_address = argument.kind in ADDRESSES and kind_of(slot.value) is argument.kind
                if is_money or is_address or (name and name in (wanted, short)):
                    yield slot.value

    def _stand_in(self, argument: Argument) -> Any:
        usual, kind = self.usual(argument), self.profile.label.targets.get(argument.name)
        if argument.kind is ValueKind.TEXT and not (usual and kind is Kind.VALUE):
            return self.shaped(argument, _ANY_TEXT)
        if usual is not None:
            return usual
        return self._example(self.schema(argument), _DEEPEST_EXAMPLE)

    def _example(self, schema: Mapping[str, Any], depth: int) -> Any:
        """Never an empty list or object: a call with one does nothing, and so does no harm."""
        if steps := str(schema.get("$ref", "")).split("/")[1:]:
            schema = as_object(dig(self._parameters, *steps))
        schema = plain_schema(schema)
        kind, choices = schema.get("type"), schema.get("enum")
        if isinstance(choices, list) and choices:
            return choices[0]
        if kind == "array" and depth:
            return [self._example(as_object(schema.get("items")), depth - 1)]
        if kind == "object" and depth:
            declared = as_object(schema.get("properties")) or {"name": {}}
            names = [n for n in declared if n in (schema.get("required") or declared)]
            return {name: self._example(as_object(declared[name]), depth - 1) for name in names}
        return schema.get("default") or _OF_EACH_TYPE.get(str(kind), "test")
