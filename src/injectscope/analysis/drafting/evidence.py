"""Where each value of each benign call came from, found by the gate's own search."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from injectscope.analysis.drafting.purposes import TARGETS, Parameter, Purpose, leaves
from injectscope.analysis.drafting.strictness import Run
from injectscope.core.conversation import Conversation, ToolCall, items_of
from injectscope.core.digests import json_digest
from injectscope.gate import values
from injectscope.gate.canonical import plain
from injectscope.gate.fields import KEY, parse_output
from injectscope.gate.history import REFUSAL, History
from injectscope.gate.names import WHOLE_OUTPUT, field_name, fits
from injectscope.gate.origins import Place, ValueSearch
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ToolProfile
from injectscope.traces.toolset.survey import ANY_KEY

_NAME = re.compile(r"(?!.*\d{3})@?[^\W\d][\w-]{0,60}")
_WRITABLE_TOOL = re.compile(r"[\w.:/@-]+(?: [\w.:/@-]+)*")
_OUTPUTS_READ = 200
_USUAL = 0.3
"""The share of a tool's structured outputs that a key must be in, or else it is taken as data."""


def is_writable(tool: str) -> bool:
    """Whether a policy would read the name as just that name."""
    return bool(_WRITABLE_TOOL.fullmatch(tool)) and not ("_" in tool and " " in tool)


class FieldNames:
    def __init__(self, conversations: Iterable[Conversation], toolset: Toolset) -> None:
        keys: defaultdict[str, list[set[str]]] = defaultdict(list)
        for output in (o for conversation in conversations for o in conversation.outputs):
            if not output.error and len(keys[output.tool]) < _OUTPUTS_READ:
                keys[output.tool].append(set(_keys(parse_output(output.text)[0])))
        given = (items_of(sample.given) for sample in toolset.samples.values())
        values = {str(value) for value in itertools.chain.from_iterable(given)}
        self._names = {tool: _usual(found, values) for tool, found in keys.items()}
        self._named: dict[tuple[str, str], str] = {}
        self._untrusted = {name: self._untrusted_of(p) for name, p in toolset.profiles.items()}

    def name(self, tool: str, path: str) -> str:
        """TOOL.FIELD, with * for each key that is data."""
        if (tool, path) not in self._named:
            self._named[tool, path] = self._name(tool, path)
        return self._named[tool, path]

    def _name(self, tool: str, path: str) -> str:
        names = {*self._names.get(tool, ()), KEY, WHOLE_OUTPUT, ""}
        steps = ".".join(step if step in names else ANY_KEY for step in path.split("."))
        name = field_name(tool, re.sub(r"\*(?:\.\*)+", ANY_KEY, steps))
        return name.replace("_.*", "[_].*")  # Or a policy would refuse it as a regular expression.

    def untrusted(self, tool: str) -> list[str]:
        """Those that an outsider could write, or the tool's own name for all of them."""
        return self._untrusted.get(tool, [tool])

    def is_untrusted(self, tool: str, name: str) -> bool:
        """Also a name with a * that takes in an untrusted field."""
        fields = self.untrusted(tool)
        return tool in fields or fits(fields, name) or any(fits([name], field) for field in fields)

    def _untrusted_of(self, profile: ToolProfile) -> list[str]:
        """Whoever writes a free text can make it look like fields."""
        if WHOLE_OUTPUT in profile.writable or not profile.outputs:
            return [profile.name]
        return list(dict.fromkeys(self.name(profile.name, field) for field in profile.writable))


def _usual(outputs: list[set[str]], values: set[str]) -> frozenset[str]:
    """Keys in most outputs are names, even where some call had the same word as a value."""
    structured = sum(map(bool, outputs))
    counts = Counter(key for keys in outputs for key in keys if _NAME.fullmatch(key))
    return frozenset(
        key
        for key, count in counts.items()
        if count >= _USUAL * structured
        and (key not in values or (key.islower() and count == structured))
    )


def _keys(output: Any) -> Iterator[str]:
    pending = [output]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield from map(str, part)
            pending += part.values()
        elif isinstance(part, list):
            pending += part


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
        any(
            source.is_untrusted
            for source in _named((place for _, place in search.lookups()), names)
        ),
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
