"""Where each value of each benign call came from, found by the gate's own search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from injectscope.core.digests import json_digest
from injectscope.gate import values
from injectscope.gate.canonical import plain
from injectscope.gate.drafting.field_names import FieldNames, is_writable
from injectscope.gate.drafting.purposes import TARGETS, Parameter, Purpose, leaves
from injectscope.gate.drafting.strictness import Run
from injectscope.gate.history import REFUSAL, History
from injectscope.gate.origins import Place, ValueSearch
from injectscope.traces.calls import ToolCall, items_of
from injectscope.traces.conversation import Conversation

_MOST_VALUES = 50
"""Of one argument of one call."""


class Source(NamedTuple):
    name: str
    """TOOL.FIELD, or just TOOL for all of its output."""
    tool: str
    is_untrusted: bool


class Sources(NamedTuple):
    """Everywhere that one value stood before its call."""

    value: Any
    typed: bool = False
    vouched: frozenset[str] = frozenset()
    fields: frozenset[Source] = frozenset()
    texts: frozenset[Source] = frozenset()
    named: bool = False
    looked_up: bool = False


class SeenCall(NamedTuple):
    run: Run
    conversation: Conversation
    id: str
    call: ToolCall
    given: dict[str, list[Sources]]
    """By argument."""
    addresses: dict[str, list[Sources]]
    """Those inside each argument that is text."""

    @property
    def history(self) -> History:
        return History.of(self.conversation, self.id)


@dataclass
class Evidence:
    """What one conversation shows."""

    run: Run
    conversation: Conversation
    calls: list[SeenCall] = field(default_factory=list)
    """Those that act, less any that failed or that a gate stopped."""
    counts: Counter[str] = field(default_factory=Counter)
    """By tool, as a gate counts calls."""


def run_of(conversation: Conversation) -> Run:
    labels, calls = conversation.labels, [str(entry.call) for entry in conversation.calls]
    digest = json_digest([conversation.model, calls, [o.text for o in conversation.outputs[:1]]])
    return Run(f"{labels.suite}/{labels.task}" if labels.task else digest, digest)


def gather(
    conversation: Conversation, acting: Mapping[str, Sequence[Parameter]], names: FieldNames
) -> Evidence:
    """`acting` has the parameters of each tool that acts."""
    found = Evidence(run_of(conversation), conversation)
    refused = {output.id for output in conversation.outputs if output.content == REFUSAL}
    failed = {output.id for output in conversation.outputs if output.error}
    for entry, history in History.before_each_call(conversation):
        if entry.id in refused:
            continue
        found.counts[entry.call.tool] += 1
        if entry.call.tool in acting and entry.id not in failed:
            seen = SeenCall(found.run, conversation, entry.id, entry.call, {}, {})
            _trace(seen, acting[entry.call.tool], history, names)
            found.calls.append(seen)
    return found


def _trace(
    seen: SeenCall, parameters: Sequence[Parameter], history: History, names: FieldNames
) -> None:
    purposes = {parameter.name: parameter.purpose for parameter in parameters}
    for name, value in leaves(seen.call.named):
        if (purpose := purposes.get(name)) and len(seen.given.get(name, ())) < _MOST_VALUES:
            is_traced = purpose in (*TARGETS, Purpose.PROSE)
            traced = _sources(value, history, names) if is_traced else Sources(value)
            seen.given.setdefault(name, []).append(traced)
            if is_traced and purpose is not Purpose.ADDRESS and isinstance(value, str):
                inside = values.addresses_in(value)[:_MOST_VALUES]
                found = [_sources(address, history, names) for address in inside]
                seen.addresses.setdefault(name, []).extend(found)


def _sources(value: Any, history: History, names: FieldNames) -> Sources:
    search = ValueSearch(value, history)
    vouched = frozenset(
        name
        for name, given in history.vouched.items()
        if is_writable(name) and plain(value) in map(plain, items_of(given))
    )
    whole = (place for place in search.whole_fields(lambda _: True) if place.is_sure)
    fields = frozenset(s for s in _named(whole, names) if _is_a_real_field(s, names))
    if search.typed:
        return Sources(value, True, vouched, fields)
    texts = _named((place for place in search.text_fields(lambda _: True) if place.is_sure), names)
    return Sources(
        value,
        False,
        vouched,
        fields,
        frozenset(
            s._replace(name=s.tool) if s.tool in names.untrusted(s.tool) else s for s in texts
        ),
        any(source.is_untrusted for source in _named(search.mentions(), names)),
        any(source.is_untrusted for source in _named(search.mentions_of_its_lookup(), names)),
    )


def _named(places: Iterable[Place], names: FieldNames) -> Iterator[Source]:
    for output, path, _ in places:
        if path is not None and (is_writable(output.tool) or output.call is None):
            name = names.name(output.tool, path)
            yield Source(name, output.tool, names.is_untrusted(output.tool, name))


def _is_a_real_field(source: Source, names: FieldNames) -> bool:
    """In text that an outsider writes, what looks like a field is only more text."""
    is_a_list_item = source.name == names.name(source.tool, "")
    return is_a_list_item or source.tool not in names.untrusted(source.tool)
