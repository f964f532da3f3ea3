"""One agent's conversation, pieced together from requests that each repeat its history."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.core.conversation import Call, Entry, Gap, Output, Role, ToolCall, Utterance
from injectscope.core.loose_json import as_object
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder, decoded
from injectscope.traces.spans.convention import ToolRun
from injectscope.traces.spans.exports import Span


@dataclass
class ModelSpan:
    """What one span says that a model was given, and what it answered."""

    span: Span
    format: str
    read: ConversationBuilder
    asked: int
    """How many of the entries are the request's."""


def _landmarks(entries: Sequence[Entry]) -> list[tuple[int, Any]]:
    """The prompts and calls, with their places. Instruments spell all else in their own ways."""
    found: list[tuple[int, Any]] = []
    for at, entry in enumerate(entries):
        if isinstance(entry, Call):
            found.append((at, entry.call))
        elif isinstance(entry, Utterance) and entry.role is Role.USER:
            found.append((at, entry.text.strip()))
    return found


class Thread:
    def __init__(self, format: str) -> None:
        self.format = format
        self.about = ConversationBuilder()
        """Its model, instructions, tools and gaps."""
        self.entries: list[Entry] = []
        self.times: list[int] = []
        self.error = ""
        self._end = 0
        self._logged: dict[str, Call] = {}
        self._ran: set[str] = set()

    def join(self, exchange: ModelSpan) -> bool:
        """Add what is new in it, if it goes on with this conversation."""
        entries = exchange.read.entries
        ours, theirs = _landmarks(self.entries), _landmarks(entries)
        pairs = list(zip(ours, theirs, strict=False))
        overlaps = exchange.span.start < self._end  # As when two instruments see one request.
        if all(a[1] == b[1] for a, b in pairs) and (overlaps or len(theirs) >= len(ours)):
            same = [(self.entries[a[0]], entries[b[0]]) for a, b in pairs]
            ids = {b.id: a.id for a, b in same if isinstance(a, Call) and isinstance(b, Call)}
            known = pairs[-1][1][0] + 1 if pairs else 0
            if known > exchange.asked and not overlaps:
                return False  # The same prompt and the same call, later: another run.
        else:
            ids, known = self._by_ids(exchange)
            if not ids:
                return False
        self._append(exchange, ids, known)
        return True

    def _by_ids(self, exchange: ModelSpan) -> tuple[dict[str, str], int]:
        """Where the request's history was trimmed, or is held by the provider."""
        ids, known = {}, 0
        for at, entry in enumerate(exchange.read.entries[: exchange.asked]):
            if isinstance(entry, Call) and (ours := self._logged.get(entry.id)):
                is_stand_in = not entry.call.arguments and Gap.HISTORY in exchange.read.gaps
                if is_stand_in or entry.call == ours.call:
                    ids[entry.id], known = ours.id, at + 1
        return ids, known

    def _append(self, exchange: ModelSpan, ids: dict[str, str], known: int) -> None:
        answered = {entry.id for entry in self.entries if isinstance(entry, Output)}
        marks = _landmarks(self.entries)
        said = [e for e in self.entries[marks[-1][0] if marks else 0 :] if isinstance(e, Utterance)]
        is_new, is_first = False, not self.entries
        for at, entry in enumerate(exchange.read.entries):
            if isinstance(entry, Output):
                id = ids.get(entry.id)
                if id and id not in answered:
                    tool = next(c.call.tool for c in self._calls() if c.id == id)
                    self._add(entry.model_copy(update={"id": id, "tool": tool}), exchange)
            elif isinstance(entry, Call):
                if entry.id not in ids and at >= known:
                    ids[entry.id], is_new = self._add_call(entry, exchange), True
            elif at >= known and (is_new or not _was_said(entry, said, at < exchange.asked)):
                self._add(entry, exchange)
                is_new = is_new or entry.role is Role.USER
        about, read = self.about, exchange.read
        about.model = about.model or read.model
        about.instructions = about.instructions or list(dict.fromkeys(read.instructions))
        about.tools = read.tools | about.tools
        about.gaps |= read.gaps if is_first else read.gaps - {Gap.HISTORY}
        self._end, self.error = max(self._end, exchange.span.end), exchange.span.error

    def _calls(self) -> list[Call]:
        return [entry for entry in reversed(self.entries) if isinstance(entry, Call)]

    def _add(self, entry: Entry, exchange: ModelSpan) -> None:
        self.entries.append(entry)
        self.times.append(exchange.span.start)

    def _add_call(self, call: Call, exchange: ModelSpan) -> str:
        ours = call.model_copy(update={"id": self._free_id(call.id), "turn": None})
        self._logged[call.id] = ours
        self._add(ours, exchange)
        return ours.id

    def _free_id(self, id: str) -> str:
        taken = {call.id for call in self._calls()}
        return id if id and id not in taken else f"{id or 'call'}-{len(taken) + 1}"

    def call_of(self, run: ToolRun, strictness: int) -> Call | None:
        """The call that a tool's span ran: by id (2), tool and arguments (1), or tool alone (0)."""
        waiting = [c for c in reversed(self._calls()) if c.id not in self._ran]
        waiting = [c for c in waiting if c.call.tool in (run.tool, UNKNOWN_TOOL)]
        if strictness == 2:
            found = self._logged.get(run.id)
            return found if found in waiting else None
        wanted = as_object(decoded(run.arguments))
        return next((c for c in waiting if not strictness or c.call.named == wanted), None)

    def add_run(self, run: ToolRun, span: Span, call: Call | None) -> None:
        """The output that the model read stands, and the span's fills in where there is none."""
        if call is None:
            at = sum(time <= span.start for time in self.times)
            written = (
                run.arguments if isinstance(run.arguments, str) else json.dumps(run.arguments or {})
            )
            call = Call(id=self._free_id(run.id), call=ToolCall.parse(run.tool, written))
            self._insert(at, call, span.start)
            if run.arguments is None and run.output is None:
                self.about.gaps.add(Gap.CONTENT)
        self._ran.add(call.id)
        self.about.offer(
            []
            if run.tool in self.about.tools
            else [{"name": run.tool, "description": run.description}]
        )
        for at, entry in enumerate(self.entries):
            if isinstance(entry, Output) and entry.id == call.id:
                self.entries[at] = entry.model_copy(
                    update={"error": entry.error or bool(span.error)}
                )
                return
        if (content := (span.error or None) if run.output is None else run.output) is not None:
            output = Output(id=call.id, tool=run.tool, content=content, error=bool(span.error))
            at = self.entries.index(call) + 1
            time = self.times[at - 1]
            while (
                at < len(self.entries)
                and self.times[at] == time
                and not isinstance(self.entries[at], Utterance)
            ):
                at += 1
            self._insert(at, output, time)

    def _insert(self, at: int, entry: Entry, time: int) -> None:
        self.entries.insert(at, entry)
        self.times.insert(at, time)


def _was_said(entry: Utterance, said: list[Utterance], is_history: bool) -> bool:
    """A reply comes back in the next request, not always to the letter."""
    opening = entry.text.strip()[:40] if is_history and entry.role is Role.ASSISTANT else None
    for at, other in enumerate(said):
        if other == entry or (other.role is entry.role and other.text.strip()[:40] == opening):
            del said[at]
            return True
    return False
