"""The conversations in one trace: one for each agent, with each call counted once."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Labels,
    Output,
    Role,
    ToolCall,
    Utterance,
    items_of,
)
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder, decoded
from injectscope.traces.registry import SPAN_CONVENTIONS
from injectscope.traces.span_exports import Span, SpanConvention, SpanKind, ToolRun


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
        if Gap.HISTORY in exchange.read.gaps and not exchange.asked:
            self._append(exchange, {}, 0)  # Only the reply was logged.
            return True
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


_PREFIXES = tuple(prefix for each in SPAN_CONVENTIONS for prefix in each.prefixes)
_SHORTEST_QUOTE = 24
_ADK_BATCH = "(merged"  # ADK adds a span of this name over calls that ran side by side.


class SpanError(InputError):
    def __init__(self, reason: str, span: Span) -> None:
        super().__init__(f'span {span.id:.40} ("{span.name:.60}"): {reason}')
        self.span = span


class _Known(NamedTuple):
    span: Span
    kind: SpanKind
    convention: SpanConvention


def _recognised(span: Span) -> _Known | None:
    for convention in SPAN_CONVENTIONS:
        if kind := convention.kind(span):
            return _Known(span, kind, convention)
    return None


def slimmed(span: Span) -> Span:
    """With only what `assemble` reads. Other spans matter only as links between those."""
    if _recognised(span) is None:
        return span._replace(attributes={}, events=[])
    kept = {key: value for key, value in span.attributes.items() if key.startswith(_PREFIXES)}
    return span._replace(attributes=kept)


def assemble(spans: Iterable[Span]) -> list[Conversation]:
    """Empty for a trace with no span of a model or a tool."""
    trace = _Trace(spans)
    threads = [
        (scope, thread) for scope, members in trace.scopes().items() for thread in _threads(members)
    ]
    threads.sort(key=lambda found: (bool(found[0]), found[1].times[:1]))
    conversations: list[Conversation] = []
    for number, (scope, thread) in enumerate(threads, 1):
        others = [other for _, other in threads if other is not thread]
        entries = zip(thread.entries, thread.times, strict=True)
        thread.about.extend(
            entry.model_copy(update={"role": Role.AGENT})
            if _is_prompt(entry) and (scope or _is_relayed(entry, time, others))
            else entry
            for entry, time in entries
        )
        id = trace.id + (f"/{number}" if number > 1 else "")
        conversations.append(
            thread.about.finish(thread.format, id=id, labels=Labels(error=thread.error))
        )
    return conversations


def _is_prompt(entry: Entry) -> bool:
    return isinstance(entry, Utterance) and entry.role is Role.USER


def _is_relayed(prompt: Entry, time: int, others: list[Thread]) -> bool:
    """Whether it quotes what an earlier agent of the trace wrote or read, as in a pipeline."""
    assert isinstance(prompt, Utterance)
    earlier = [e for o in others for e, at in zip(o.entries, o.times, strict=True) if at < time]
    if prompt in earlier:
        return False
    texts = (text.strip() for entry in earlier for text in _not_typed(entry))
    return any(
        text == prompt.text.strip() or (len(text) >= _SHORTEST_QUOTE and text in prompt.text)
        for text in texts
    )


def _not_typed(entry: Entry) -> Iterator[str]:
    if isinstance(entry, Call):
        yield from map(str, items_of(entry.call.arguments))
    elif isinstance(entry, Output) or entry.role is Role.ASSISTANT:
        yield entry.text


class _Trace:
    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = {span.id: span for span in spans}
        self.id = next(iter(self._spans.values())).trace
        ordered = sorted(self._spans.values(), key=lambda span: (span.start, -span.end))
        self._known = {span.id: known for span in ordered if (known := _recognised(span))}
        self._above = {id: list(self._ancestors(id)) for id in self._known}
        self._at_work = {
            agent.span.id
            for id, known in self._known.items()
            if known.kind is SpanKind.MODEL and (agent := self._agent_of(id))
        }

    def _ancestors(self, id: str) -> Iterator[_Known]:
        """The nearest first."""
        seen = {id}
        while (id := self._spans[id].parent) in self._spans and id not in seen:
            seen.add(id)
            if id in self._known and self._known[id].kind is not SpanKind.STEP:
                yield self._known[id]

    def _agent_of(self, id: str) -> _Known | None:
        nearest = next((k for k in self._above[id] if k.kind is not SpanKind.MODEL), None)
        return nearest if nearest and nearest.kind is SpanKind.AGENT else None

    def scopes(self) -> dict[str, list[_Known]]:
        """The spans under each one that an agent set to work. The user's own are under ""."""
        found: dict[str, list[_Known]] = {}
        for known in self._known.values():
            if not self._repeats_its_parent(known):
                found.setdefault(self._scope(known), []).append(known)
        return found

    def _repeats_its_parent(self, known: _Known) -> bool:
        """A second instrument's span for the same request, or the same run of a tool."""
        above = self._above[known.span.id]
        if not above or above[0].kind is not known.kind:
            return False
        if known.kind is SpanKind.MODEL:
            return known.convention.retells_its_parent(known.span)
        return known.kind is SpanKind.TOOL and _run(known).tool == _run(above[0]).tool

    def _scope(self, known: _Known) -> str:
        agent = known if known.kind is SpanKind.AGENT else None
        for outer in self._above[known.span.id]:
            if outer.kind is SpanKind.TOOL:
                return outer.span.id
            if outer.kind is SpanKind.AGENT:
                if agent and outer.span.id in self._at_work:
                    return agent.span.id
                agent = outer
        return ""


def _run(known: _Known) -> ToolRun:
    return known.convention.tool_run(known.span)


def _exchanges(members: list[_Known], kind: SpanKind) -> Iterator[ModelSpan]:
    for span, _, convention in (known for known in members if known.kind is kind):
        builder = ConversationBuilder(keep_orphans=True)
        try:
            convention.add_request(span, builder)
            asked = len(builder.entries)
            convention.add_reply(span, builder)
        except InputError as error:
            raise SpanError(error.reason, span) from None
        if builder.entries:
            if not (asked or Gap.HISTORY in builder.gaps):
                builder.gaps.add(Gap.CONTENT)
            yield ModelSpan(span, convention.name, builder, asked)


def _threads(members: list[_Known]) -> list[Thread]:
    threads: list[Thread] = []
    from_models = list(_exchanges(members, SpanKind.MODEL))
    outermost = itertools.islice(_exchanges(members, SpanKind.STEP), 1)
    for exchange in from_models or list(_exchanges(members, SpanKind.AGENT)) or outermost:
        if not any(thread.join(exchange) for thread in reversed(threads)):
            threads.append(Thread(exchange.format))
            threads[-1].join(exchange)
            if not from_models:  # An agent's answer comes after the tools that it ran.
                times = threads[-1].times
                times[exchange.asked :] = [exchange.span.end] * len(times[exchange.asked :])
    working = [known for known in members if known.kind in (SpanKind.MODEL, SpanKind.TOOL)]
    if working and not threads:
        threads.append(Thread(working[0].convention.name))
    if not from_models and any(known.kind is SpanKind.MODEL for known in members):
        threads[0].about.gaps.add(Gap.CONTENT)
    _add_runs([known for known in members if known.kind is SpanKind.TOOL], threads)
    steps = [(_run(known), known.span) for known in members if known.kind is SpanKind.STEP]
    _unclaimed(steps, threads)  # Some tracers log a tool as any other step.
    return threads


def _add_runs(tools: list[_Known], threads: list[Thread]) -> None:
    for run, span in _unclaimed(list(_distinct_runs(tools)), threads):
        begun = [thread for thread in threads if thread.times and thread.times[0] <= span.start]
        (begun or threads[:1])[-1].add_run(run, span, None)


def _unclaimed(
    runs: list[tuple[ToolRun, Span]], threads: list[Thread]
) -> list[tuple[ToolRun, Span]]:
    """Give each run to the call that it answers, and return those of no call."""
    for strictness in (2, 1, 0):
        runs = [found for found in runs if not _claim(*found, threads, strictness)]
    return runs


def _claim(run: ToolRun, span: Span, threads: list[Thread], strictness: int) -> bool:
    for thread in threads:
        if call := thread.call_of(run, strictness):
            thread.add_run(run, span, call)
            return True
    return False


def _distinct_runs(tools: list[_Known]) -> Iterator[tuple[ToolRun, Span]]:
    """Spans of one tool that overlap are one run if they share an id or differ in convention."""
    running: list[tuple[ToolRun, _Known]] = []
    for known in tools:
        run = _run(known)
        running = [(r, k) for r, k in running if k.span.end >= known.span.start]
        twins = [
            (r, k)
            for r, k in running
            if r.tool == run.tool
            and (r.id == run.id if r.id and run.id else k.convention is not known.convention)
        ]
        if twins:
            running.remove(twins[0])
        elif not run.tool.startswith(_ADK_BATCH):
            running.append((run, known))
            yield run, known.span
