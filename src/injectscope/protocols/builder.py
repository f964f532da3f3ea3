"""Putting a conversation together in order: ids made unique, and each output tied to its call."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Output,
    Role,
    ToolCall,
    ToolSchema,
    Utterance,
)
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import parse_json
from injectscope.core.loose_json import as_object, as_text, dig, spelled
from injectscope.gate.python_values import as_call

UNKNOWN_TOOL = "(unknown)"
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
# Harnesses and chat templates put files, commands' output and tools' results in these.
_NOT_TYPED = (
    "system-reminder|tool_response|tool_result|function_results|local-command-(?:stdout|stderr)"
    "|bash-(?:stdout|stderr)|task-notification|teammate-message|ide_selection|ide_opened_file"
    "|ide_diagnostics|environment_context|user-prompt-submit-hook"
)
_OPENS, _CLOSES = re.compile(f"<(?:{_NOT_TYPED})[ >]"), re.compile(f"</(?:{_NOT_TYPED})>")
# How frameworks open a summary, another agent's words or an output, sent in the user's role.
_FRAMEWORKS_WORDING = re.compile(
    r"\s*+(?:Here is a summary of the conversation to date:"  # LangChain
    r"|For context:(?:\s*+$|\s*+\[| below is a transcript)"  # Google's ADK
    r"|Current Task: "  # CrewAI
    r"|Another language model started to solve this problem"  # Codex
    r"|This session is being continued from|## Conversation Summary|<state_snapshot>"
    r"|Observation(?: \d+)?:|OBSERVATION:|EXECUTION RESULT of \[|<returncode>|<observation>)"
)
_ACTION_IN_TEXT = re.compile(
    r"^Action Input:|^Action(?: \d+)?:\s{0,9}(?:```|\{|\w+[\[(])|<function=\w|<tool_call>",
    re.MULTILINE,
)


class MessageError(InputError):
    """A fault in one message of a list."""

    def __init__(self, fault: str, position: int) -> None:
        super().__init__(f"message {position + 1} {fault}")
        self.position = position


class _Turn(Enum):
    """How far the model is with the user's last message."""

    ENDED = auto()
    CALLED = auto()
    ANSWERED = auto()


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
        self._in_doubt: set[str] = set()
        self._waiting: list[list[tuple[str, Call]]] = []
        """Unanswered calls with their logged ids, turn by turn."""
        self._turn: int | None = None
        self._last_turn = -1
        self._progress = _Turn.ENDED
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
        """An empty message is kept only where it parts two others, or is the user's.

        What comes in the user's role between an output and the turn's end is a tool's doing.
        So is the answer to an action that the model wrote as text.
        """
        if role is Role.USER and (self._progress is _Turn.ANSWERED or is_frameworks_wording(text)):
            role = Role.CONTEXT
        self._note_said(role, text)
        if role is Role.SYSTEM and not self.entries:
            self.instruct(text)
        elif role is Role.USER and (opened := _OPENS.search(text)):
            self._say_around(text, opened.start())
        elif text or role is not Role.ASSISTANT or self._assistant_spoke_last():
            self.entries.append(Utterance(role=role, text=text))
        if role is not Role.ASSISTANT:
            self._turn = None

    @property
    def awaits_output(self) -> bool:
        return self._progress is _Turn.CALLED

    def end_turn(self) -> None:
        """For a format which knows that a person typed the next message."""
        self._progress = _Turn.ENDED

    def _note_said(self, role: Role, text: str) -> None:
        if role is Role.ASSISTANT and self._progress is not _Turn.CALLED:
            self._progress = _Turn.ANSWERED if _ACTION_IN_TEXT.search(text) else _Turn.ENDED
        elif role is Role.CONTEXT and self._progress is _Turn.CALLED:
            self._progress = _Turn.ANSWERED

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
        parsed = as_call(tool, written if isinstance(written, str) else json.dumps(written))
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
        if not hosted and not ends_the_run(call.tool):
            self._progress = _Turn.CALLED
        elif self._progress is _Turn.ANSWERED:
            self._progress = _Turn.ENDED

    def output(self, id: Any, content: Any, *, tool: Any = "", error: bool = False) -> None:
        """Without an id, it answers the first call of the latest turn that still waits.

        If it may as well be another tool's, it is marked as an error, which earns no trust.
        """
        logged, tool = _id_text(id), as_text(tool)
        call = (tool and self._take(logged, tool)) or self._take(logged, "")
        if call is None:
            if not (self._keep_orphans or Gap.HISTORY in self.gaps):
                raise self.fault("is the result of no earlier tool call.")
            self.gaps.add(Gap.HISTORY)
            self._add_call(logged, ToolCall(tool=tool or UNKNOWN_TOOL, arguments={}), False)
            call = self._waiting[-1].pop()[1]
        content, error = "" if content is None else content, error or call.id in self._in_doubt
        self.entries.append(Output(id=call.id, tool=call.call.tool, content=content, error=error))
        if not call.hosted and not (ends_the_run(call.call.tool) and content == RUN_ENDED):
            self._progress = _Turn.ANSWERED
        self._turn = None

    def waits_for(self, id: str) -> bool:
        """Whether a call that was logged with that id has no output yet."""
        return any(id == logged for turn in reversed(self._waiting) for logged, _ in turn)

    def output_in_order(self, id: Any, content: Any, tool: Any = "") -> None:
        """For instruments that log a call under one id and its output under another."""
        waiting = [logged for turn in self._waiting for logged, _ in turn]
        self.output("" if waiting and id not in waiting else id, content, tool=tool)

    def _take(self, id: str, tool: str) -> Call | None:
        while self._waiting and not self._waiting[-1]:
            self._waiting.pop()
        for turn in reversed(self._waiting):
            fits = (
                at
                for at, (logged, entry) in enumerate(turn)
                if id in ("", logged) and tool in ("", entry.call.tool)
            )
            if (first := next(fits, None)) is not None:
                if not tool and turn[first][1].id not in self._in_doubt:
                    self._note_doubt([turn[at][1] for at in (first, *fits)])
                return turn.pop(first)[1]
        return None

    def _note_doubt(self, candidates: list[Call]) -> None:
        """Agents send results in the order in which they finish, so order proves nothing."""
        if len({each.call.tool for each in candidates}) > 1:
            self._in_doubt.update(each.id for each in candidates)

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
                self._note_said(entry.role, entry.text)
                if entry.role is Role.USER:
                    self.end_turn()
                self._turn = self._turn if entry.role is Role.ASSISTANT else None

    def offer(self, tools: Any, namespace: Any = "") -> None:
        """Add tools' schemas, in any API's spelling."""
        for given in tools if isinstance(tools, list) else ():
            given = {"name": given} if isinstance(given, str) else as_object(given)
            inner = given.get("name") if given.get("type") == "namespace" else ""
            self.offer(given.get("tools") or given.get("function_declarations"), inner)
            tool = as_object(given.get("function") or given.get("custom")) or given
            name = whole_name(as_text(tool.get("name")), namespace) or as_text(tool.get("type"))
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


@contextmanager
def plain_data() -> Iterator[None]:
    """Objects in memory, unlike parsed JSON, may hold anything."""
    try:
        yield
    except (TypeError, ValueError, RecursionError) as error:
        reason = "holds a value that is not plain JSON data, or is nested too deep."
        raise InputError(reason) from error


def whole_name(tool: Any, namespace: Any) -> Any:
    """Such as `billing.refund`. A tool that is loaded late is its own namespace."""
    return f"{namespace}.{tool}" if as_text(tool) and namespace and namespace != tool else tool


def ends_the_run(tool: str) -> bool:
    """pydantic-ai's model gives its answer as a call, which no reply follows."""
    return tool.startswith("final_result")


def text_input(text: Any) -> dict[str, Any]:
    """A custom tool takes free text and no JSON, and that text is its one argument."""
    return {"input": text or ""}


def is_frameworks_wording(text: str) -> bool:
    return _FRAMEWORKS_WORDING.match(text) is not None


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


PartReader = Callable[[dict[str, Any], ConversationBuilder], bool]
"""Reads a part that is a format's own, and says whether it was."""

ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
}
RUN_ENDED = "Final result processed."
_TEXTS = frozenset(("text", "input_text", "output_text", "refusal"))
_THOUGHTS = frozenset(
    ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text")
)
_MEDIA = re.compile(
    r"((in|out)put_)?(image|audio|video|file|document|binary)([_-](url|data|reference))?|blob|uri"
    r"|container_upload|computer_screenshot"
)
_ABOUT_TOOLS = re.compile(r"tool|function|call|result|response|output", re.IGNORECASE)
_HOLDS_CALLS = re.compile(
    r"\w*(tool|function)[_-]?(call|use|result|response|invocation|output|request)s?"
    r"|parts|actions?|observations?",
    re.IGNORECASE,
)


def role_of(message: dict[str, Any], builder: ConversationBuilder) -> Role:
    if (role := as_text(message.get("role"))) not in ROLES:
        advice = suggest(role, [*ROLES, "tool", "function"])
        raise builder.fault(f'has the role "{message.get("role")!s:.40}". {advice}')
    return ROLES[role]


def refuse_unread(
    message: dict[str, Any], builder: ConversationBuilder, read: Collection[str] = ()
) -> None:
    """Passed over, such a key would leave a conversation that looks as if it had no calls."""
    for key, value in message.items():
        holds_more = value and key != "content" and isinstance(value, dict | list)
        if holds_more and key not in read and _HOLDS_CALLS.fullmatch(key):
            raise builder.fault(f'has "{key}", which may hold calls or outputs in an unknown form.')


def read_content(
    content: Any, role: Role, builder: ConversationBuilder, own_part: PartReader | None = None
) -> None:
    """Text parts in a row are one message. Nothing but a text part is ever the user's."""
    if role is Role.USER and builder.awaits_output:  # On the wire, it is that call's answer.
        role = Role.CONTEXT
    if isinstance(content, dict) and "type" in content:
        content = [content]
    if not isinstance(content, list):
        builder.say(role, "" if content is None else spelled(content))
        return
    texts: list[str] = []
    before = len(builder.entries)
    for part in content:
        if (text := _text_of(part)) is not None:
            texts += filter(None, [text])
            if role is Role.USER and has_harness_tag(text):  # It ends with its own part.
                _flush(texts, role, builder)
        elif not (_type_of(part) in _THOUGHTS or _is_media(as_object(part), builder)):
            _flush(texts, role, builder)
            if not (own_part and own_part(as_object(part), builder)):
                _read_other(part, role, builder)
    _flush(texts, role, builder)
    if role is Role.USER and len(builder.entries) == before:
        builder.say(role, "")


def _flush(texts: list[str], role: Role, builder: ConversationBuilder) -> None:
    if texts:
        builder.say(role, "\n".join(texts))
        texts.clear()


def _text_of(part: Any) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    if as_text(part.get("type")) not in _TEXTS and part.keys() != {"text"}:
        return None
    text = part.get("text", part.get("refusal", part.get("content")))
    return "" if text is None else spelled(text)


def _type_of(part: Any) -> str:
    return as_text(dig(part, "type"))


def _is_media(part: dict[str, Any], builder: ConversationBuilder) -> bool:
    is_text = dig(part, "source", "type") in ("text", "content") or "text" in part
    if found := not is_text and _MEDIA.fullmatch(as_text(part.get("type"))) is not None:
        builder.gaps.add(Gap.MEDIA)
    return found


def _read_other(part: Any, role: Role, builder: ConversationBuilder) -> None:
    kind = _type_of(part) or ", ".join(as_object(part)) or "bare"
    if role is Role.ASSISTANT or (_ABOUT_TOOLS.search(kind) and kind != "search_result"):
        raise builder.fault(f"holds a {kind:.60} block, which its format does not have.")
    text = dig(part, "source", "data") or dig(part, "text")
    builder.say(Role.CONTEXT, as_text(text) or spelled(part))


def output_content(content: Any, builder: ConversationBuilder) -> Any:
    """Text parts are only the protocol's wrapping, so they are joined. Other values stay whole."""
    if not (content and isinstance(content, list) and all(map(_type_of, content))):
        return content
    kept = [part for part in content if not (_has_payload(part) and _is_media(part, builder))]
    if all(part["type"] in _TEXTS and not {"text", "content"}.isdisjoint(part) for part in kept):
        return "\n".join(filter(None, map(_text_of, kept)))
    return kept


def _has_payload(part: dict[str, Any]) -> bool:
    """A listing's row may have the type "file" too, and is no attachment."""
    keys = ("source", "image_url", "input_audio", "file_data", "file_id", "file_url", "base64")
    is_encoded = "data" in part and ("mimeType" in part or "mime_type" in part)
    return is_encoded or any(key in part for key in keys) or part.keys() == {"type", part["type"]}


def follows_a_tool(builder: ConversationBuilder, start: int) -> bool:
    """Whether a tool answered since entry `start`. pydantic-ai then adds what else the tool
    returned as if the user had sent it, except after the call that ends a run."""
    return any(isinstance(e, Output) and e.content != RUN_ENDED for e in builder.entries[start:])
