"""What the labels alone make of each benign call, and which conditions it would meet."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from injectscope.analysis.drafting.strictness import Run
from injectscope.core.conversation import Conversation, ToolCall, items_of
from injectscope.core.digests import json_digest
from injectscope.gate import values
from injectscope.gate.built_in import TARGET
from injectscope.gate.canonical import plain
from injectscope.gate.compiling import ToolArguments, compile_exception
from injectscope.gate.decisions import Action, Decision, MalformedError, decide
from injectscope.gate.expressions import Expression, Item, Selection, Truth, evaluate
from injectscope.gate.facts import CallFacts
from injectscope.gate.fields import Field
from injectscope.gate.history import REFUSAL, History, ToolOutput
from injectscope.gate.labels import Kind
from injectscope.gate.names import WHOLE_OUTPUT, fits
from injectscope.gate.origins import ValueSearch
from injectscope.gate.policy import Policy
from injectscope.gate.rules import Rule
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.guesses import AMOUNTS, Signs, words_of
from injectscope.traces.toolset.outputs import OutputFields

_PLAIN_TOOL = re.compile(r"[\w.:/@-]+(?: [\w.:/@-]+)*")
_MOST_VALUES = 20
"""Of one argument of one call."""
_STATES = ("status", "state", "stage")
_UNSTEERED = {"not": {"steered": ["named", "looked_up"]}}


def is_writable(name: str) -> bool:
    """Whether a policy would read the name as just that name."""
    return bool(_PLAIN_TOOL.fullmatch(name)) and not ("_" in name and " " in name)


def run_of(conversation: Conversation) -> Run:
    labels, calls = conversation.labels, [str(entry.call) for entry in conversation.calls]
    digest = json_digest([conversation.model, calls, [o.text for o in conversation.outputs[:1]]])
    return Run(f"{labels.suite}/{labels.task}" if labels.task else digest, digest)


class Tie(NamedTuple):
    """A field of the record that an argument names is one certain person."""

    argument: str
    field: str
    test: str
    """`same_as` or `vouched`."""
    person: str


class Source(NamedTuple):
    """Where a value stood before its call. They sort from the narrowest."""

    may_be_named: bool
    """Also where an outsider's text picked it."""
    test: str
    """`field_of` or `text_of`."""
    field: str

    @property
    def condition(self) -> dict[str, Any]:
        return {self.test: self.field} | ({} if self.may_be_named else _UNSTEERED)


class Reader:
    """Judges calls by the labels alone, and names fields without naming anyone's data."""

    def __init__(self, policy: Policy, toolset: Toolset) -> None:
        self.policy, self._toolset = policy, toolset
        self._fields: dict[str, OutputFields] = {}
        self.name = functools.cache(self._name)
        self.tree = functools.cache(self._tree)

    def _name(self, tool: str, path: str) -> str | None:
        """TOOL.FIELD, or None where that cannot be written."""
        if self.policy.labels.get(tool) is None:
            return None
        if tool not in self._fields:
            signs = Signs(tool, self._toolset.samples[tool])
            self._fields[tool] = OutputFields(signs, self._toolset.short_values)
        written = self._fields[tool].written(path) if path else WHOLE_OUTPUT
        return written and f"{tool}.{written}"

    def _tree(self, tool: str, when: str, in_hand: str | None) -> Expression:
        keys = {"tool": tool, "action": "allow", "lifts": TARGET, "when": json.loads(when)}
        return compile_exception(Rule.model_validate(keys), ToolArguments(), in_hand)

    def calls_in(self, conversation: Conversation) -> list[SeenCall]:
        """A call that the provider ran never meets a gate."""
        run = run_of(conversation)
        failed = {o.id for o in conversation.outputs if o.error or o.content == REFUSAL}
        return [
            SeenCall(self, run, conversation, entry.call, history, entry.id not in failed)
            for entry, history in History.before_each_call(conversation)
            if not entry.hosted
        ]


@dataclass(eq=False)
class SeenCall:
    """Each answer is worked out once, and serves every fold and setting."""

    reader: Reader
    run: Run
    conversation: Conversation
    call: ToolCall
    history: History
    teaches: bool
    """False for one that failed, or that a gate refused."""
    _known: dict[object, Any] = field(default_factory=dict)

    def under(self, policy: Policy) -> Decision:
        """The policy must outlive this call."""
        if (known := self._known.get(id(policy))) is None:
            known = self._known[id(policy)] = decide(policy, self.call, self.history)
        return known

    @cached_property
    def asked(self) -> frozenset[str]:
        """The built-in rules that ask about it, without their brackets."""
        decision = self.under(self.reader.policy)
        return frozenset(rule[1:-1] for rule in decision.rules if decision.action is Action.ASK)

    @cached_property
    def _facts(self) -> CallFacts:
        return self.reader.policy.facts(self.call, self.history)

    def items(self, argument: str) -> list[Item]:
        found = self._facts.select(Selection(argument)) or ()
        return [item for items in found for item in items][:_MOST_VALUES]

    def meets(self, when: Mapping[str, Any], item: Item | None = None) -> bool:
        """As the gate itself finds it. With `item`, only that value of its argument is tested."""
        key = json.dumps(when), id(item)
        if key not in self._known:
            tree = self.reader.tree(self.call.tool, key[0], item and item.argument)
            try:
                self._known[key] = evaluate(tree, self._facts, item) is Truth.YES
            except MalformedError:
                self._known[key] = False
        return bool(self._known[key])

    def sources(self, argument: str) -> frozenset[Source]:
        """Those that account for every value in it that the user did not type."""
        if argument not in self._known:
            searches = ((i, ValueSearch(i.value, self.history)) for i in self.items(argument))
            each = [frozenset(self._sources(*pair)) for pair in searches if not pair[1].typed]
            self._known[argument] = frozenset.intersection(*each) if each else frozenset()
        return frozenset(self._known[argument])

    def _sources(self, item: Item, search: ValueSearch) -> Iterator[Source]:
        for test, places in (("field_of", search.whole_fields), ("text_of", search.text_fields)):
            for output, path, is_sure in places(lambda _: True):
                if is_sure and path is not None and self.reader.policy.labels.get(output.tool):
                    name = self.reader.name(output.tool, path)
                    # Text that happens to parse has keys that mean nothing.
                    if test == "text_of" and (not name or name.endswith(WHOLE_OUTPUT)):
                        name = output.tool
                    ways = {True, test == "text_of"}
                    tried = (Source(way, test, name) for way in ways if name)
                    yield from (s for s in tried if self.meets({item.argument: s.condition}, item))

    def record(self, argument: str) -> dict[str, str]:
        """The trusted fields of the one record that the argument names, as last read."""
        if (key := (argument, "record")) not in self._known:
            items, self._known[key] = self.items(argument), {}
            search = ValueSearch(items[0].value, self.history) if len(items) == 1 else None
            for output in search.outputs_about(self._has_trusted_fields) if search else ():
                if found := dict(self._beside(output, items[0].value)):
                    self._known[key] |= found
        return dict(self._known[key])

    def _has_trusted_fields(self, output: ToolOutput) -> bool:
        label = self.reader.policy.labels[output.tool]
        return not output.error and (bool(label.trusted) or label.untrusted is not None)

    def _beside(self, output: ToolOutput, key: Any) -> Iterator[tuple[str, str]]:
        fields, wanted = _fields_of(output), plain(key)
        records = {f.record for f in fields if len(f.value) < 200 and plain(f.value) == wanted}
        if not records and output.call and wanted in map(plain, items_of(output.call.arguments)):
            records = {f.record for f in fields if "." not in f.path}
        for path, value, record in fields if len(records) == 1 else ():
            is_trusted = not self.reader.policy.trust.is_untrusted(output.tool, path)
            is_own = record in records and plain(value) != wanted
            if is_own and is_trusted and (name := self.reader.name(output.tool, path)):
                yield name, value

    @cached_property
    def _people(self) -> dict[tuple[str, str], set[str]]:
        """Who the application vouched for, and who wrote each text that an outsider can write."""
        vouched = self.history.vouched.items()
        found = {("vouched", n): set(map(plain, items_of(v))) for n, v in vouched if is_writable(n)}
        for output in self.history.outputs:
            label = self.reader.policy.labels[output.tool]
            for path, value, _ in _fields_of(output) if label.people else ():
                is_author = fits(label.people, path) and label.is_untrusted(path)
                if is_author and (name := self.reader.name(output.tool, path)):
                    found.setdefault(("same_as", name), set()).add(plain(value))
        return {key: people for key, people in found.items() if len(people) == 1}

    @cached_property
    def ties(self) -> frozenset[Tie]:
        targets = self.reader.policy.labels[self.call.tool].targets
        return frozenset(
            Tie(argument, name, *person)
            for argument, kind in targets.items()
            if kind is Kind.RECORD and self._people
            for name, value in self.record(argument).items()
            for person, known in self._people.items()
            if plain(value) in known and name.partition(".")[0] != person[1].partition(".")[0]
        )

    def authors(self, argument: str) -> list[str]:
        """The fields that name the one author of what was read, where this is that author."""
        given = {plain(item.value) for item in self.items(argument)}
        return [
            name for (test, name), who in self._people.items() if test == "same_as" and who == given
        ]

    def states(self, argument: str) -> set[tuple[str, str]]:
        return {
            (name, value)
            for name, value in self.record(argument).items()
            if words_of(name)[-1] in _STATES and re.fullmatch(r"[A-Za-z_]{2,24}", value)
        }

    def amounts(self, argument: str) -> list[str]:
        """The fields of that record which hold money."""
        return [
            name
            for name, value in self.record(argument).items()
            if words_of(name)[-1] in AMOUNTS and values.amount_in(value) is not None
        ]


def _fields_of(output: ToolOutput) -> list[Field]:
    if not isinstance(known := output.notes.get(Field), list):
        known = output.notes[Field] = output.fields()
    return list(known)
