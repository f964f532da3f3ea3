"""Putting a conversation together in order: ids made unique, and each output tied to its call."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.core.loose_json import as_object, as_text
from injectscope.traces.calls import ToolCall
from injectscope.traces.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Output,
    Role,
    ToolSchema,
    Utterance,
)

UNKNOWN_TOOL = "(unknown)"
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
# Harnesses and chat templates put files, commands' output and tools' results in these.
_NOT_TYPED = (
    "system-reminder|tool_response|tool_result|function_results|local-command-(?:stdout|stderr)"
    "|bash-(?:stdout|stderr)|task-notification|teammate-message|ide_selection|ide_opened_file"
    "|ide_diagnostics|environment_context|user-prompt-submit-hook"
)
_OPENS, _CLOSES = re.compile(f"<(?:{_NOT_TYPED})[ >]"), re.compile(f"</(?:{_NOT_TYPED})>")


class MessageError(InputError):
    """A fault in one message of a list."""

    def __init__(self, fault: str, position: int) -> None:
        super().__init__(f"message {position + 1} {fault}")
        self.position = position


class ConversationBuilder:
    def __init__(self, earlier: Conversation | None = None, *, keep_orphans: bool = False) -> None:
        """With `keep_orphans`, an output whose call is not in the log is given one."""
        self.model = ""
        self.instructions: list[str] = []
        self.tools: dict[str, ToolSchema] = {}
        self.entries: list[Entry] = []
        self.gaps: set[Gap] = set()
        self.position = 0
        """Of the message being read."""
        self.ids: defaultdict[str, list[str]] = defaultdict(list)
        """The ids of the calls that were logged under each id."""
        self._keep_orphans = keep_orphans
        self._taken: set[str] = set()
        self._waiting: list[list[tuple[str, Call]]] = []
        """Unanswered calls with their logged ids, turn by turn."""
        self._turn: int | None = None
        self._last_turn = -1
        if earlier:
            self.gaps.update(earlier.gaps)
            self.extend(earlier.entries)

    def each(self, messages: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """The messages, with `position` following them."""
        for self.position, message in enumerate(messages):
            if not isinstance(message, dict):
                raise self.fault("is not an object with keys.")
            yield message

    def fault(self, what: str) -> InputError:
        return MessageError(what, self.position)

    def instruct(self, text: str) -> None:
        if self.entries:
            self.say(Role.SYSTEM, text)
        elif text:
            self.instructions.append(text)

    def say(self, role: Role, text: str) -> None:
        """An empty message is kept only where it parts two others, or is the user's."""
        if role is Role.SYSTEM and not self.entries:
            self.instruct(text)
        elif role is Role.USER and (opened := _OPENS.search(text)):
            self._say_around(text, opened.start())
        elif text or role is not Role.ASSISTANT or self._assistant_spoke_last():
            self.entries.append(Utterance(role=role, text=text))
        if role is not Role.ASSISTANT:
            self._turn = None

    def _say_around(self, text: str, start: int) -> None:
        """Up to the last closing tag, since the text inside may hold one of its own."""
        end = max((found.end() for found in _CLOSES.finditer(text, start)), default=len(text))
        pieces = (Role.USER, text[:start]), (Role.CONTEXT, text[start:end]), (Role.USER, text[end:])
        self.entries += (Utterance(role=r, text=t.strip()) for r, t in pieces if t.strip())

    def _assistant_spoke_last(self) -> bool:
        last = self.entries[-1] if self.entries else None
        return isinstance(last, Call) or getattr(last, "role", None) is Role.ASSISTANT

    def new_turn(self) -> None:
        """The next call is not one of the last turn's, though no output came between them."""
        self._turn = None

    def call(self, id: Any, tool: Any, arguments: Any, *, hosted: bool = False) -> None:
        """`arguments` are an object, or JSON text as a model writes it."""
        if not as_text(tool):
            raise self.fault("has a tool call without the tool's name.")
        written = arguments or "{}"
        parsed = ToolCall.parse(tool, written if isinstance(written, str) else json.dumps(written))
        self._add_call(_id_text(id), parsed, hosted)

    def _add_call(self, logged: str, call: ToolCall, hosted: bool) -> None:
        if self._turn is None:
            self._turn = self._last_turn = max(self.position, self._last_turn + 1)
            self._waiting.append([])
        id, number = logged, len(self._taken)
        while not id or id in self._taken:
            number += 1
            id = f"{logged or 'call'}-{number}"
        self._taken.add(id)
        self.ids[logged].append(id)
        self.entries.append(entry := Call(id=id, call=call, turn=self._turn, hosted=hosted))
        self._waiting[-1].append((logged, entry))

    def output(self, id: Any, content: Any, *, tool: Any = "", error: bool = False) -> None:
        """Without an id, it answers the first call of the latest turn that still waits."""
        logged, tool = _id_text(id), as_text(tool)
        call = (tool and self._take(logged, tool)) or self._take(logged, "")
        if call is None:
            if not (self._keep_orphans or Gap.HISTORY in self.gaps):
                raise self.fault("is the result of no earlier tool call.")
            self.gaps.add(Gap.HISTORY)
            self._add_call(logged, ToolCall(tool=tool or UNKNOWN_TOOL, arguments={}), False)
            call = self._waiting[-1].pop()[1]
        content = "" if content is None else content
        self.entries.append(Output(id=call.id, tool=call.call.tool, content=content, error=error))
        self._turn = None

    def output_in_order(self, id: Any, content: Any, tool: Any = "") -> None:
        """For instruments that log a call under one id and its output under another."""
        waiting = [logged for turn in self._waiting for logged, _ in turn]
        self.output("" if waiting and id not in waiting else id, content, tool=tool)

    def _take(self, id: str, tool: str) -> Call | None:
        while self._waiting and not self._waiting[-1]:
            self._waiting.pop()
        for turn in reversed(self._waiting):
            for at, (logged, entry) in enumerate(turn):
                if id in ("", logged) and tool in ("", entry.call.tool):
                    return turn.pop(at)[1]
        return None

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Call):
                if entry.turn not in (None, self._turn):
                    self._turn, self.position = None, entry.turn or 0
                self._add_call(entry.id, entry.call, entry.hosted)
            elif isinstance(entry, Output):
                self.output(entry.id, entry.content, tool=entry.tool, error=entry.error)
            else:
                self.entries.append(entry)
                self._turn = self._turn if entry.role is Role.ASSISTANT else None

    def offer(self, tools: Any) -> None:
        """Add tools' schemas, in any API's spelling."""
        for given in tools if isinstance(tools, list) else ():
            given = {"name": given} if isinstance(given, str) else as_object(given)
            self.offer(given.get("tools") or given.get("function_declarations"))
            tool = as_object(given.get("function") or given.get("custom")) or given
            name = as_text(tool.get("name")) or as_text(tool.get("type"))
            if name and "tools" not in given:
                schema = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key)), None)
                self.tools[name] = ToolSchema(
                    name=name,
                    description=as_text(tool.get("description")),
                    parameters=as_object(decoded(schema)),
                    annotations=as_object(tool.get("annotations")),
                )

    def finish(self, format: str, **fields: Any) -> Conversation:
        return Conversation(
            format=format,
            model=self.model,
            instructions="\n\n".join(self.instructions),
            tools=tuple(self.tools.values()),
            entries=tuple(self.entries),
            gaps=tuple(sorted(self.gaps)),
            **fields,
        )


def has_harness_tag(text: str) -> bool:
    return _OPENS.search(text) is not None


def decoded(value: Any) -> Any:
    """An object or a list that was stored as JSON text; anything else as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value)
        except InputError:
            return value
    return value


def _id_text(id: Any) -> str:
    return str(id) if isinstance(id, str | int) else ""
