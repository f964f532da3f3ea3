"""The conversations in one trace: one for each agent, with each call counted once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Labels,
    Output,
    Role,
    Utterance,
    items_of,
)
from injectscope.core.errors import InputError
from injectscope.protocols.builder import ConversationBuilder
from injectscope.traces.registry import SPAN_CONVENTIONS
from injectscope.traces.spans.convention import SpanConvention, SpanKind, ToolRun
from injectscope.traces.spans.exports import Span
from injectscope.traces.spans.thread import ModelSpan, Thread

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
            if id in self._known:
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
        """A second instrument's span for the same run of a tool."""
        above = self._above[known.span.id]
        if known.kind is not SpanKind.TOOL or not above or above[0].kind is not SpanKind.TOOL:
            return False
        return _run(known).tool == _run(above[0]).tool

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
            if not asked:
                builder.gaps.add(Gap.CONTENT)
            yield ModelSpan(span, convention.name, builder, asked)


def _threads(members: list[_Known]) -> list[Thread]:
    threads: list[Thread] = []
    from_models = list(_exchanges(members, SpanKind.MODEL))
    for exchange in from_models or _exchanges(members, SpanKind.AGENT):
        if not any(thread.join(exchange) for thread in reversed(threads)):
            threads.append(Thread(exchange.format))
            threads[-1].join(exchange)
            if not from_models:  # An agent's answer comes after the tools that it ran.
                times = threads[-1].times
                times[exchange.asked :] = [exchange.span.end] * len(times[exchange.asked :])
    working = [known for known in members if known.kind is not SpanKind.AGENT]
    if working and not threads:
        threads.append(Thread(working[0].convention.name))
    if not from_models and any(known.kind is SpanKind.MODEL for known in members):
        threads[0].about.gaps.add(Gap.CONTENT)
    _add_runs([known for known in members if known.kind is SpanKind.TOOL], threads)
    return threads


def _add_runs(tools: list[_Known], threads: list[Thread]) -> None:
    left = list(_distinct_runs(tools))
    for strictness in (2, 1, 0):
        left = [found for found in left if not _claim(*found, threads, strictness)]
    for run, span in left:
        begun = [thread for thread in threads if thread.times and thread.times[0] <= span.start]
        (begun or threads[:1])[-1].add_run(run, span, None)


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
