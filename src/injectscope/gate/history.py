"""The conversation so far, as a gate sees it."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, Self

from injectscope.core.caching import cached_property
from injectscope.core.conversation import Call, Conversation, Gap, Output, Role, ToolCall
from injectscope.core.errors import InputError
from injectscope.gate.call_index import CallIndex
from injectscope.gate.canonical import BETWEEN_FIELDS, needs_parsing, plain, sketch
from injectscope.gate.fields import Field, fields_of, names_in, parse_output

REFUSAL = "This call was not run: a security policy stopped it."
"""What an agent reads in place of a blocked call's output. Any tool could return it too."""
WITHHELD = "This tool's output was withheld: it may hold a prompt injection."
"""What an agent reads in place of a flagged output. Its call counts, and nothing was read."""
NOT_KEPT = "(not kept)"
"""In a remembered call, in place of text that no rule needed."""
_DROPPED_FROM_YAML = re.compile(r"(?<![^\W_])[&!%].*|#.*")
"""Anchors, tags, directives and comments."""
_BLOCK = 32
"""Outputs whose sketches are searched as one, which is several times quicker."""


class OutputIndex(NamedTuple):
    """A parsed output made quick to search. It lives and dies with that output."""

    encoded: bytes
    """`values` in UTF-8, where one emoji does not widen every letter."""
    rest: str
    """What else the agent read in it, in the same form: the fields' names, and comments."""
    is_structured: bool
    paths: tuple[str, ...] | None
    """Of each value. None where they would take more room than parsing again is worth."""

    @property
    def values(self) -> str:
        """Its fields' values, `plain`, each between two `BETWEEN_FIELDS`."""
        return self.encoded.decode(errors="surrogatepass")


class _Block(NamedTuple):
    texts: tuple[str, ...]
    sketches: bytes


class _ToolAndText(NamedTuple):
    tool: str
    text: str


class ToolOutput(_ToolAndText):
    """It unpacks as `tool, text`. A structured output's text is its JSON."""

    call: ToolCall | None = None
    """Where it is known. An output gives no trust to what its call already held."""
    error: bool = False
    readable: bool = True
    """False where `text` may lack some of what the agent got."""

    _block: _Block | None = None

    @classmethod
    def of(cls, call: ToolCall, text: str, error: bool = False, readable: bool = True) -> Self:
        output = cls(call.tool, text)
        output.call, output.error, output.readable = call, error, readable
        return output

    @classmethod
    def unshown(cls, call: ToolCall) -> Self:
        """Of a tool that the provider ran: the model read it, and the agent was not shown it."""
        return cls.of(call, "", readable=False)

    def fields(self) -> list[Field]:
        return fields_of(parse_output(self.text)[0])

    @cached_property
    def searchable(self) -> OutputIndex:
        structure, notation = parse_output(self.text)
        fields = fields_of(structure)
        values = BETWEEN_FIELDS.join(["", *(plain(found.value) for found in fields), ""])
        unparsed = _DROPPED_FROM_YAML.findall(self.text) if notation == "yaml" else []
        rest = {*map(plain, names_in(structure)), *(t for t in map(plain, unparsed) if t)}
        distinct = {found.path: found.path for found in fields}
        is_small = 8 * len(fields) + sum(map(sys.getsizeof, distinct)) < len(self.text) / 4 + 4000
        return OutputIndex(
            values.encode(errors="surrogatepass"),
            BETWEEN_FIELDS.join(rest),
            notation != "text",
            tuple(distinct[found.path] for found in fields) if is_small else None,
        )

    @cached_property
    def notes(self) -> dict[object, object]:
        """What labels make of it, worked out once."""
        return {}

    def paths_where(self, holds: Callable[[str], bool]) -> list[str]:
        """Of the fields whose `plain` value passes the test."""
        index = self.searchable
        found = [n for n, v in enumerate(index.values.split(BETWEEN_FIELDS)[1:-1]) if holds(v)]
        paths = index.paths or [field.path for field in (self.fields() if found else ())]
        return [paths[n] for n in found]

    @property
    def _given(self) -> str:
        """Its call's arguments in lower case, a line each. No `plain` value has a line break."""
        return "\n".join(map(str, self.call.named.values())).lower() if self.call else ""

    def prepare(self) -> None:
        """Do now what the first search would have to."""
        _ = self.searchable, self._sketch

    @cached_property
    def _sketch(self) -> bytes:
        whole = sketch(self.text)
        return whole + sketch(self.searchable.values) if needs_parsing(self.text) else whole

    def _sketches(self, block: Sequence[ToolOutput]) -> bytes:
        """Of the block that this output ends. They take the place of each output's own."""
        texts = tuple(map(itemgetter(1), block))
        if (known := self._block) is None or known.texts != texts:
            known = self._block = _Block(texts, b" ".join(output._sketch for output in block))
            for output in block:
                vars(output).pop("_sketch", None)
        return known.sketches


UNSEEN_MEDIA = ToolOutput.of(ToolCall(tool=f"({Role.CONTEXT})", arguments={}), "", readable=False)
"""Any value may have been in a picture."""


@dataclass(frozen=True)
class History:
    """What the user has typed, and what the agent has called and read, oldest first."""

    user_messages: tuple[str, ...] = ()
    outputs: tuple[ToolOutput, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    """The earlier calls that were let through, whether or not they have returned."""
    vouched: Mapping[str, Any] = field(default_factory=dict)
    """Values that the application vouches for, by name, such as the signed-in customer's email."""
    is_partial: bool = False
    """Some earlier turns are not known, so whatever depends on them cannot be told."""

    def __post_init__(self) -> None:
        if not isinstance(self.outputs, tuple) or set(map(type, self.outputs)) - {ToolOutput}:
            pairs = (o if isinstance(o, ToolOutput) else ToolOutput(*o) for o in self.outputs)
            object.__setattr__(self, "outputs", tuple(pairs))

    @classmethod
    def of(
        cls,
        conversation: Conversation,
        before: str | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> History:
        """All of the conversation or, with `before`, what preceded the call of that id."""
        for entry, so_far in cls._steps(conversation, vouched):
            if (entry and entry.id) == before:
                return so_far()
        # What came after the call would count as read before it.
        raise InputError(f'The conversation has no call with the id "{before}".')

    @classmethod
    def before_each_call(cls, conversation: Conversation) -> Iterator[tuple[Call, History]]:
        """The histories share their outputs, so that each is parsed once."""
        return ((entry, so_far()) for entry, so_far in cls._steps(conversation, None) if entry)

    @classmethod
    def _steps(
        cls, conversation: Conversation, vouched: Mapping[str, Any] | None
    ) -> Iterator[tuple[Call | None, Callable[[], History]]]:
        """Each call and then None, with a function that makes the history up to there."""
        if missing := [gap for gap in conversation.gaps if gap is not Gap.MEDIA]:
            raise InputError(f"A call cannot be judged: its conversation lacks its {missing[0]}.")
        typed, outputs, calls = list[str](), list[ToolOutput](), dict[str, ToolCall]()
        unseen = [UNSEEN_MEDIA] * (Gap.MEDIA in conversation.gaps)
        answered = {output.id for output in conversation.outputs}

        def so_far() -> History:
            given = {**conversation.labels.vouched, **(vouched or {})}
            return cls(tuple(typed), (*outputs, *unseen), tuple(calls.values()), given)

        for entry in conversation.entries:
            if isinstance(entry, Call):
                yield entry, so_far
                calls[entry.id] = entry.call
                if entry.hosted and entry.id not in answered:
                    outputs.append(ToolOutput.unshown(entry.call))
            elif isinstance(entry, Output):
                if entry.content != WITHHELD:
                    call = calls.get(entry.id) or ToolCall(tool=entry.tool, arguments={})
                    outputs.append(ToolOutput.of(call, entry.text, entry.error))
            elif entry.role is Role.USER:
                typed.append(entry.text)
            elif entry.role in (Role.AGENT, Role.CONTEXT):
                outputs.append(ToolOutput(f"({entry.role})", entry.text))
        yield None, so_far

    def with_output(self, output: ToolOutput) -> History:
        """One output later. What is known of the earlier ones is not worked out again."""
        later = copy.copy(self)
        vars(later).update(
            outputs=(*self.outputs, output),
            size=self.size + len(output.text),
            tools=self.tools | {output.tool},
            _unreadable=self._unreadable + [len(self.outputs)] * (not output.readable),
            _notes=dict(self._notes),
        )
        return later

    def with_calls(
        self, calls: Iterable[ToolCall], vouched: Mapping[str, Any] | None = None
    ) -> History:
        """With these in place of its own."""
        # Worked out once, and not in every copy.
        _ = self.typed, self.size, self.tools, self._unreadable, self._notes
        later = copy.copy(self)
        vars(later).update(calls=tuple(calls), vouched=self.vouched if vouched is None else vouched)
        return later

    def may_hold(self, text: str, or_called_with: str | None = None) -> list[ToolOutput]:
        """Every output that holds the text in some spelling, and perhaps others.

        Also each whose call has `or_called_with` in an argument, in lower case.
        """
        wanted, found = sketch(text), set(self._unreadable)
        blocks = self._by_block("sketches", lambda block: block[-1]._sketches(block))
        for number, block in enumerate(blocks):
            if wanted in block:
                sketches = enumerate(block.split(b" "), number * _BLOCK)
                found.update(n for n, each in sketches if wanted in each)
        last = range(len(blocks) * _BLOCK, len(self.outputs))
        found.update(n for n in last if wanted in self.outputs[n]._sketch)
        if or_called_with is not None:
            blocks = self._by_block("arguments", lambda block: "".join(o._given for o in block))
            starts = (n * _BLOCK for n, block in enumerate(blocks) if or_called_with in block)
            for n in chain(*(range(start, start + _BLOCK) for start in starts), last):
                if or_called_with in self.outputs[n]._given:
                    found.add(n)
        return [self.outputs[n] for n in sorted(found)]

    def call_index(self, name: Hashable) -> CallIndex:
        """The one of this name, which later histories of the conversation take over."""
        index: CallIndex = self._notes.setdefault(name, CallIndex())
        return index

    def _by_block(self, name: str, of: Callable[[Sequence[ToolOutput]], Any]) -> tuple[Any, ...]:
        known: tuple[Any, ...] = self._notes.get(name, ())
        starts = range(len(known) * _BLOCK, len(self.outputs) - _BLOCK + 1, _BLOCK)
        self._notes[name] = known = known + tuple(of(self.outputs[n : n + _BLOCK]) for n in starts)
        return known

    @cached_property
    def _notes(self) -> dict[Hashable, Any]:
        """What stays true as outputs are added. Copies with the same outputs share it."""
        return {}

    @cached_property
    def _unreadable(self) -> list[int]:
        return [n for n, output in enumerate(self.outputs) if not output.readable]

    @cached_property
    def tools(self) -> frozenset[str]:
        """Those that have returned."""
        return frozenset(map(itemgetter(0), self.outputs))

    @cached_property
    def size(self) -> int:
        """In characters."""
        return sum(map(len, self.user_messages)) + sum(map(len, map(itemgetter(1), self.outputs)))

    @cached_property
    def typed(self) -> str:
        return BETWEEN_FIELDS.join(map(plain, self.user_messages))
