"""The answers that rest on labels: whose text was read, who may read it, and who chose a value."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from injectscope.core.conversation import Role, ToolCall, items_of
from injectscope.core.text import listing
from injectscope.gate import values
from injectscope.gate.addresses import host_of
from injectscope.gate.arguments import dig
from injectscope.gate.built_in import LEAK
from injectscope.gate.canonical import plain
from injectscope.gate.compiling import CompiledRule
from injectscope.gate.expressions import Item, Question, Test, Truth
from injectscope.gate.facts import CallFacts, Trust
from injectscope.gate.fields import fields_of, parse_output
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.labels import Effect, Labels, ToolLabel
from injectscope.gate.names import fits, words_in
from injectscope.gate.origins import Match, Origin, Place, ValueSearch
from injectscope.gate.requests import Request, names_as_recipient

PROSE = frozenset(
    "body content contents text message description comment comments note notes subject title "  # noqa: SIM905
    "summary review reviews snippet html markdown memo caption bio reason question answer "
    "feedback".split()
)
"""Words in the names of fields and arguments that hold sentences."""
_SENTENCE = re.compile(r"[^\W\d_]+,? [^\W\d_]+,? [^\W\d_]+|[\u0e00-\u0eff\u3000-\u9fff]{4}")
_CODE = re.compile(r"""['"`(|{$]""")
"""Signs of a query or a formula, which can build a link out of the data that it reads."""
_UP_TO_THE_PATH = re.compile(r"^(?:\w*:?//)?[\w.:-]*", re.ASCII)
_FAILED = re.compile(r"Error: ")
_DEEPEST_LOOKUP = 4
_HOLD_NOTHING_NEW = (f"({Role.AGENT})", f"({Role.USER})")


class Audience(NamedTuple):
    """Who may read one private output, beside the user."""

    people: frozenset[str]
    """Those whom every record in it names."""
    named: frozenset[str]
    """Those whom any does, less any that its call gave."""
    everyone: frozenset[str]


class LabelFacts(CallFacts):
    def __init__(self, call: ToolCall, history: History, trust: Trust, labels: Labels) -> None:
        super().__init__(call, history, trust)
        self._labels, self._label = labels, labels[call.tool]

    def _of_call(self, test: Test) -> Truth:
        match test.question:
            case Question.READ_OUTSIDER_TEXT:
                return self._so_far(Truth.of(self.outsider_source is not None))
            case Question.READ_PRIVATE_DATA:
                return self._so_far(Truth.of(next(self._kept_from(None), None) is not None))
            case Question.REQUESTED:
                return Truth.of(any(map(test.given[0].is_in, self._history.user_messages)))
            case Question.REPEATED:
                return self._so_far(Truth.of(self._is_repeated(test.given[0], test.given[1:])))
        return super()._of_call(test)

    def _of_item(self, question: Question, given: tuple[Any, ...], item: Item) -> Truth:
        value = item.value
        if question in (Question.STEERED, Question.ORIGIN) and self._is_a_typed_part(item):
            return Truth.of(question is Question.ORIGIN and Origin.USER in given)
        match question:
            case Question.MAY_READ_ALL:
                return ~self._so_far(Truth.of(next(self._kept_from(value), None) is not None))
            case Question.NAMED_AS_READER:
                audiences = (self._audience(output) for output in self._private_outputs())
                return Truth.of(any(_person(value) in each.named for each in audiences))
            case Question.CHOSEN:
                places = self._search(value).places_typed()
                typed, is_a_place = self._history.typed, item.argument in self._label.place
                return Truth.of(any(names_as_recipient(typed, at, is_a_place) for at in places))
            case Question.COPIED:
                return Truth.of(self._is_copied(value))
            case Question.ON_TYPED_SITE:
                return Truth.of(_site(str(value)) in self._typed_sites - {None})
            case Question.FOUND_BY_VOUCHED:
                return Truth.of(self._is_found_by_vouched(value, _DEEPEST_LOOKUP))
        return super()._of_item(question, given, item)

    def _is_a_typed_part(self, item: Item) -> bool:
        """Whoever typed `ann/site` chose both the owner and the repository."""
        names = self._label.place if self._label.place[1:] else ("owner", "repo")
        parts = [dig(self._call.named, name) for name in names]
        if item.argument not in names or not all(isinstance(part, str) and part for part in parts):
            return False
        joined = re.escape("/".join(map(plain, parts)))
        return re.search(rf"(?<![\w.-]){joined}(?![\w-]|\.\w)", self._history.typed) is not None

    @cached_property
    def outsider_source(self) -> str | None:
        """The first tool that returned text which an outsider could write."""
        if self._trust.user_is_public:
            return f"({Role.USER})"
        return next((o.tool for o in self._history.outputs if self._holds_outsider_text(o)), None)

    def _holds_outsider_text(self, output: ToolOutput) -> bool:
        if not (self._labels[output.tool].is_a_source and (output.text or not output.readable)):
            return False
        if (key := (self._trust, "outsider")) not in output.notes:
            paths = output.searchable.paths or [field.path for field in output.fields()]
            untrusted = (self._trust.is_untrusted(output.tool, path) for path in set(paths))
            output.notes[key] = not output.readable or any(untrusted)
        return bool(output.notes[key])

    def _private_outputs(self) -> Iterator[ToolOutput]:
        for output in self._history.outputs:
            is_empty = output.readable and output.text.strip() in ("", "[]", "{}", "null", "None")
            is_public = self._labels[output.tool].is_public or output.tool in _HOLD_NOTHING_NEW
            if not (is_empty or is_public):
                yield output

    def _kept_from(self, reader: Any) -> Iterator[ToolOutput]:
        """What was read that this reader, or with None anyone at the call's place, may not read."""
        place = _place(self._label, self._call)
        is_there = place and (reader is None or place.partition("] ")[2] == plain(reader))
        there = [o for o in self._history.outputs if self._place_of(o) == place] if is_there else []
        readers = self._readers_of(there) if is_there else _only(reader)
        known = set(map(id, there))
        for output in self._private_outputs():
            if not (id(output) in known or (readers and readers <= self._audience(output).people)):
                yield output

    def _place_of(self, output: ToolOutput) -> str | None:
        return _place(self._labels[output.tool], output.call) if output.call else None

    def _readers_of(self, there: list[ToolOutput]) -> set[str]:
        """Of a place such as a ticket, where all that was read there says who they are."""
        read = (output for output in there if self._labels[output.tool].effect is Effect.READ)
        each = [self._audience(output).everyone for output in read]
        return set().union(*each) if all(each) else set()

    def _audience(self, output: ToolOutput) -> Audience:
        fields = self._labels[output.tool].people
        if (audience := output.notes.get(fields)) is None:
            audience = output.notes[fields] = _audience_of(output, fields)
        assert isinstance(audience, Audience)
        return audience

    def remarks(self, rule: CompiledRule, item: Item | None) -> list[str]:
        return [self._describe_leak(item), rule.remedy] if rule.id == f"({LEAK})" else []

    def _describe_leak(self, reader: Item | None) -> str:
        """Which data, and which reader. It quotes no value."""
        tools = dict.fromkeys(o.tool for o in self._kept_from(reader and reader.value))
        data = f"what {listing(list(tools)[:4])} returned" if tools else "what earlier turns held"
        if reader is None:
            return f"Anyone could read this call, and so {data}."
        is_a_link = values.type_of(reader.value) is values.ValueType.URL
        who = "The host of the link" if is_a_link else "The recipient"
        return (
            f'{who} in "{reader.argument:.60}" may not read {data}, and the user did not choose it.'
        )

    def _is_repeated(self, request: Request, targets: Collection[str]) -> bool:
        """A call on something new that the user typed is no repeat, nor is a second try."""
        earlier = self._earlier((self._call.tool,))
        for output in self._history.outputs:
            if output.call in earlier and (output.error or _FAILED.match(output.text)):
                earlier.remove(output.call)

        def named(call: ToolCall) -> set[Any]:
            return set(items_of([dig(call.named, name) for name in targets]))

        new = named(self._call).difference(*map(named, earlier))
        if new and all(self._search(value).typed for value in new):
            return False
        return len(earlier) >= max(request.times_in(self._history.user_messages), 1)

    def _is_copied(self, link: Any) -> bool:
        """In that very spelling, since letter case can carry data."""
        search, path = self._search(link), _UP_TO_THE_PATH.sub("", str(link)).removesuffix("/")
        if search.typed:
            return any(path in message for message in self._history.user_messages)
        sightings = search.first_sightings
        if not (sightings and sightings[-1].match is Match.EXACT):
            return False
        source = sightings[-1].output
        spelt_so = (field for field in source.fields() if path in field.value)
        if not (paths := [f.path for f in spelt_so if search.is_written_in(plain(f.value))]):
            return False
        return self._labels[source.tool].is_public or not self._may_be_composed(source, paths)

    def _may_be_composed(self, source: ToolOutput, paths: list[str]) -> bool:
        """Whether a link in private data may be the agent's own work: made by a query, or stored
        here or in an earlier conversation."""
        given = items_of(source.call.arguments) if source.call else ()
        if self._history.is_partial or any(_CODE.search(str(each)) for each in given):
            return True
        effects = {label.effect for label in self._labels.by_name.values()}
        is_on_file = not all(self._trust.is_untrusted(source.tool, path) for path in paths)
        if effects & {Effect.NOTE, Effect.WRITE} and not is_on_file:
            return True
        before = list(takewhile(lambda output: output is not source, self._history.outputs))
        later = [output.call for output in self._history.outputs[len(before) :]]
        # A call that has not returned may have stored it all the same.
        tools = {call.tool for call in self._history.calls if call not in later}
        tools |= {output.tool for output in before} | {source.tool}
        has_stored = any(self._labels[tool].effect is not Effect.READ for tool in tools)
        return has_stored and source is not next(self._private_outputs(), source)

    @cached_property
    def _typed_sites(self) -> set[str | None]:
        typed = () if self._trust.user_is_public else self._history.user_messages
        return {_site(link) for message in typed for link in values.web_links_in(message)}

    def _is_found_by_vouched(self, value: Any, depth: int) -> bool:
        """A trusted field of public data, or of a record that vouched values lead to."""
        for output, path, is_sure in self._search(value).whole_fields(lambda _: True):
            if not is_sure or path is None or self._trust.is_untrusted(output.tool, path):
                continue
            label = self._labels[output.tool]
            keys = items_of(output.call.arguments) if output.call else ()
            if label.is_public or all(
                isinstance(key, bool)
                or self._is_vouched(key, ()) is Truth.YES
                or (depth and self._is_found_by_vouched(key, depth - 1))
                for key in keys
            ):
                return True
        return False

    def _steers(self, search: ValueSearch, place: Place) -> Truth:
        """Where no label tells fields apart, an id among other ids is a listing and no request.
        What an action says back about its own target is no request either."""
        if (truth := super()._steers(search, place)) is not Truth.YES or place.path is None:
            return truth
        output, label = place.output, self._labels[place.output.tool]
        if label.effect not in (Effect.READ, Effect.RUN, Effect.ACT) and search.is_echo(output):
            return Truth.NO
        is_prose = not PROSE.isdisjoint(words_in(place.path.rpartition(".")[2]))
        if is_prose or label.lists_as_untrusted(place.path) or not output.searchable.is_structured:
            return Truth.YES
        in_a_sentence = output.paths_where(
            lambda field: search.is_written_in(field) and _SENTENCE.search(field) is not None
        )
        return Truth.of(place.path in in_a_sentence)

    _whole_fields_steer = True


def _person(value: Any) -> str:
    """`Ann <ann@home.example>` is that address. A list of several is nobody."""
    taken = values.taken_for(value) if "@" in str(value) else []
    return plain(taken[0] if len(taken) == 1 else value)


def _only(reader: Any) -> set[str]:
    return set() if reader is None else {_person(reader)}


def _site(link: str) -> str | None:
    return (host := host_of(link)) and host.removeprefix("www.")


def _place(label: ToolLabel, call: ToolCall) -> str | None:
    """Joined, so that `owner` and `repo` meet `owner/repo`."""
    given = [dig(call.named, name) for name in label.place]
    if not (given and all(isinstance(each, str | int) and each != "" for each in given)):
        return None
    return f"{words_in(label.place[-1])[:1]} {'/'.join(map(plain, given))}"


def _has_an_ownerless_record(parsed: Any, names: Collection[str]) -> bool:
    """Whether some list names a person in one of its records, and nobody in another."""
    pending = [("", parsed)]
    while pending:
        prefix, part = pending.pop()
        if isinstance(part, dict):
            pending += ((f"{prefix}{key}.", each) for key, each in part.items())
        elif isinstance(part, list) and part:
            paths = ({f"{prefix}{f.path}".rstrip(".") for f in fields_of(each)} for each in part)
            if len({any(fits(names, path) for path in each) for each in paths if each}) > 1:
                return True
            pending += ((prefix, each) for each in part)
    return False


def _audience_of(output: ToolOutput, names: Collection[str]) -> Audience:
    parsed = parse_output(output.text)[0] if names and output.readable and not output.error else {}
    fields = fields_of(parsed)
    naming = [field for field in fields if fits(names, field.path)]
    given = {plain(item) for item in items_of(output.call.arguments)} if output.call else set()
    parents = {field.path.rpartition(".")[0] for field in naming}
    records: dict[int, set[str]] = {
        field.record: set() for field in fields if field.path.rpartition(".")[0] in parents
    }
    for field in naming:
        records[field.record].add(_person(field.value))
    each = [frozenset(people) for people in records.values()] or [frozenset()]
    if naming and _has_an_ownerless_record(parsed, names):
        each.append(frozenset())
    everyone = frozenset.union(*each)
    return Audience(frozenset.intersection(*each), everyone - given, everyone)
