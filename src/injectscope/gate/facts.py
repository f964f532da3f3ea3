"""The answers to a tree's leaves, for one real call in one history."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

from injectscope.core.conversation import ToolCall, items_of
from injectscope.gate import values
from injectscope.gate.addresses import in_domain
from injectscope.gate.arguments import dig, select, without
from injectscope.gate.canonical import canonical, plain, unmarked
from injectscope.gate.dangers import Danger, is_dangerous, runs_a_download
from injectscope.gate.decisions import MalformedError, ValueOrigin
from injectscope.gate.expressions import (
    ANY_ARGUMENT,
    OF_THE_CALL,
    RECORD_FIELD,
    BuiltInCommandPieces,
    CommandPieces,
    Item,
    Question,
    Selection,
    Test,
    Truth,
)
from injectscope.gate.fields import Field
from injectscope.gate.history import NOT_KEPT, History, ToolOutput
from injectscope.gate.names import TRUSTED, field_name, fits, is_named, tools_in, wraps
from injectscope.gate.origins import Match, Origin, Place, ValueSearch
from injectscope.gate.paths import in_path, is_kind
from injectscope.gate.programs import UNKNOWN, ProgramEffect, ProgramLabel
from injectscope.gate.protection import Machine, is_protected
from injectscope.gate.rules import Bound, FieldBound, Steering, compiled

if TYPE_CHECKING:
    from injectscope.gate.commands import Command, Commands
    from injectscope.gate.compiling import CompiledRule

PATTERN_SECONDS = 0.1
"""For all of one call's regular expressions together. After that they cannot tell."""
OF_A_COMMAND = frozenset((*get_args(CommandPieces), *get_args(BuiltInCommandPieces)))


@dataclasses.dataclass(frozen=True, eq=False)
class Trust:
    """What a policy says of its agent, apart from its rules."""

    known: Collection[str] = ()
    """The names of tools that are surely real."""
    is_untrusted: Callable[[str, str], bool] = lambda tool, path: True
    workspace: tuple[str, ...] = ()
    user_is_public: bool = False
    trusts_repository: bool = True
    protected: tuple[str, ...] = ()
    machine: Machine = dataclasses.field(default_factory=Machine)
    programs: Mapping[str, ProgramLabel] | None = None
    command_arguments: Mapping[str, str] | None = None
    patch_arguments: Mapping[str, str] | None = None

    @cached_property
    def commands(self) -> Commands:
        """Most policies read no command, and need not load what does."""
        from injectscope.gate.commands import Commands

        return Commands(self.programs, self.command_arguments, self.patch_arguments)


class CallFacts:
    """Rules share what it has looked up."""

    _whole_fields_steer = False

    def __init__(self, call: ToolCall, history: History, trust: Trust) -> None:
        self._trust, self._known, self._is_untrusted = trust, trust.known, trust.is_untrusted
        self._call, self._history = call, history
        self._searches: dict[tuple[type, Any], ValueSearch] = {}
        self._selected: dict[object, list[list[Item]] | None] = {}
        self._answers: dict[object, Truth] = {}
        self._commands: dict[object, list[Command]] = {}
        self._pattern_seconds = PATTERN_SECONDS

    def select(self, selection: Selection, item: Item | None = None) -> list[list[Item]] | None:
        if selection.pieces == RECORD_FIELD and item:
            if (key := (selection, id(item))) not in self._selected:
                self._selected[key] = self._of_its_record(selection, item)
            return self._selected[key]
        if selection not in self._selected:
            found = self._items(selection)
            if found and selection.twins in ("destination", "path"):
                kept = [[i for i in items if not self._is_a_typed_twin(i)] for items in found]
                found = [new for new, old in zip(kept, found, strict=True) if new or not old]
            self._selected[selection] = found
        return self._selected[selection]

    def _items(self, selection: Selection) -> list[list[Item]] | None:
        name, pieces = selection.argument, selection.pieces
        if pieces == "path in text":
            from injectscope.gate.commands import paths_in

            paths = (path for text in items_of(self._call.named) for path in paths_in(str(text)))
            return [[Item(name, path, selection) for path in paths]]
        if pieces not in OF_A_COMMAND:
            return select(self._call.named, selection)
        if (key := (name, selection.besides if name == ANY_ARGUMENT else ())) not in self._commands:
            given = without(self._call.named, key[1])
            call = ToolCall.model_construct(tool=self._call.tool, arguments=given)
            self._commands[key] = self._trust.commands.of_call(call, name)
        found = [Item(name, p, selection) for c in self._commands[key] for p in c.pieces(pieces)]
        return [found] if self._commands[key] or name == ANY_ARGUMENT else None

    def _of_its_record(self, selection: Selection, item: Item) -> list[list[Item]] | None:
        """As it was last read. An echo of the call says nothing about the record."""
        bound = FieldBound.model_construct(field=selection.argument, argument=item.argument)
        for output, fields in reversed(list(self._fields_read(bound, item.value))):
            given = items_of(output.call.arguments) if output.call else ()
            echoes = {plain(value) for value in given} - {plain(item.value)}
            if not output.readable or any(plain(field.value) in echoes for field in fields):
                return None
            if fields:
                return [[Item(item.argument, field.value, selection) for field in fields]]
        return [[]]

    def _is_a_typed_twin(self, item: Item) -> bool:
        return item.argument != item.selection.argument and self._search(item.value).typed

    def answer(self, test: Test, item: Item | None) -> Truth:
        item = None if test.question in OF_THE_CALL else item
        key = id(test), id(item)
        if (truth := self._answers.get(key)) is None:
            if item is None:
                truth = self._of_call(test)
            elif item.selection.pieces in OF_A_COMMAND and item.value == UNKNOWN:
                truth = Truth.CANNOT_TELL
            else:
                truth = self._of_item(test.question, test.given, item)
            self._answers[key] = truth
        return truth

    def _of_call(self, test: Test) -> Truth:
        match test.question:
            case Question.TOOL:
                return is_named(test.given, self._call.tool, self._known)
            case Question.AFTER:
                named = (is_named(test.given, tool, self._known) for tool in self._history.tools)
                return self._so_far(Truth.any(named))
            case Question.CALLS_ABOVE:
                count, tools = test.given
                return self._so_far(Truth.of(len(self._earlier(tools)) + 1 > count))
        raise AssertionError(f"{test.question} needs an item")

    def _of_item(self, question: Question, given: tuple[Any, ...], item: Item) -> Truth:
        value = item.value
        match question:
            case Question.ONE_OF:
                return Truth.any(values.equals(value, option) for option in given)
            case Question.MATCHES:
                return self._matches(given[0], str(value))
            case Question.DOMAIN_IN:
                return Truth.any(in_domain(str(value), domain) for domain in given)
            case Question.PATH_IN:
                return Truth.any(in_path(str(value), glob) for glob in given)
            case Question.PATH_IS | Question.PROTECTED:
                return self._of_path(question, given, str(value))
            case Question.DOES | Question.RUNS_DOWNLOAD:
                return _of_command(question, given, value)
            case Question.DANGER:
                return Truth.of(self._is_dangerous(item, given))
            case Question.ABOVE:
                return self._exceeds(values.number(value), given[0])
            case Question.TOTAL_ABOVE:
                return self._so_far(self._total_exceeds(item, *given))
            case Question.VOUCHED:
                return self._is_vouched(value, given)
        return self._of_source(question, given, value)

    def _of_path(self, question: Question, given: tuple[Any, ...], path: str) -> Truth:
        machine, workspace = self._trust.machine, self._trust.workspace
        if question is Question.PROTECTED:
            return is_protected(path, self._trust.protected, workspace, machine)
        return Truth.any(is_kind(p, given, workspace) for p in machine.readings(path, workspace))

    def _of_source(self, question: Question, given: tuple[Any, ...], value: Any) -> Truth:
        search, is_partial = self._search(value), self._history.is_partial
        match question:
            case Question.ORIGIN:
                origins = set(Origin) if is_partial and not search.typed else search.origins
                return Truth.agreed(origin in given for origin in origins)
            case Question.FIRST_SEEN_IN:
                return Truth.CANNOT_TELL if is_partial else self._first_seen_in(value, given)
            case Question.FIELD_OF:
                return self._so_far(self._is_field_of(value, given))
            case Question.TEXT_OF:
                return self._so_far(self._is_text_of(value, given))
            case Question.SAME_AS:
                return self._is_same_as(value, given[0])
            case Question.STEERED:
                return Truth.NO if search.typed else self._so_far(self._is_steered(value, given))
        raise AssertionError(f"{question} is not about an item")

    def _so_far(self, truth: Truth) -> Truth:
        """What a history lacks could turn this no into a yes."""
        return Truth.CANNOT_TELL if truth is Truth.NO and self._history.is_partial else truth

    def remarks(self, rule: CompiledRule, item: Item | None) -> list[str]:
        """What they add to the reason of a rule that fired, first of all on this item."""
        return []

    def origin(self, argument: str, item: Any) -> ValueOrigin:
        search = self._search(item)
        if search.typed or not search.first_sightings:
            return ValueOrigin(argument=argument, origin="user" if search.typed else "unknown")
        output, match = search.first_sightings[0]
        holding = iter(search.paths_in(output))
        field = next(holding, None) if match is Match.EXACT else None
        origin = Origin.TOOL if search.origins == {Origin.TOOL} else Origin.UNKNOWN
        return ValueOrigin(argument=argument, origin=origin.value, tool=output.tool, field=field)

    def _is_dangerous(self, item: Item, dangers: Collection[Danger]) -> bool:
        """A command may come as its words, in a list or over several arguments."""

        def read(text: str) -> Command:
            return self._trust.commands.read(text)

        if is_dangerous(str(item.value), dangers, read):
            return True
        if (key := (item.selection, dangers)) not in self._answers:
            words = [
                str(each.value) for items in self.select(item.selection) or () for each in items
            ]
            is_split = len(words) > 1 and item.selection.pieces == "item"
            unseen = [
                d
                for d in dangers
                if is_split and not any(is_dangerous(w, [d], read) for w in words)
            ]
            self._answers[key] = Truth.of(is_dangerous(" ".join(words), unseen, read))
        return self._answers[key] is Truth.YES

    def _search(self, item: Any) -> ValueSearch:
        if (key := (type(item), item)) not in self._searches:
            self._searches[key] = ValueSearch(item, self._history)
        return self._searches[key]

    def _matches(self, pattern: str, text: str) -> Truth:
        started = time.thread_time()
        undisguised = () if text.isascii() else (unmarked(text).casefold(), canonical(text))
        try:
            for reading, truth in (
                (text, Truth.YES),
                *((u, Truth.CANNOT_TELL) for u in undisguised),
            ):
                if self._pattern_seconds <= 0:
                    raise TimeoutError
                if reading and compiled(pattern).search(reading, timeout=self._pattern_seconds):
                    return truth
        except TimeoutError:
            self._pattern_seconds = 0
            return Truth.CANNOT_TELL
        finally:
            self._pattern_seconds -= time.thread_time() - started
        return Truth.NO

    def _first_seen_in(self, item: Any, tools: Collection[str]) -> Truth:
        answers = {is_named(tools, tool, self._known) for tool in self._search(item).first_sources}
        return answers.pop() if len(answers) == 1 else Truth.CANNOT_TELL

    def _is_field_of(self, item: Any, fields: Collection[str]) -> Truth:
        if TRUSTED in fields:
            others = [field for field in fields if field != TRUSTED]
            return Truth.any((self._is_a_trusted_field(item), self._is_field_of(item, others)))
        search, among = self._search(item), self._from_tools_of(fields)
        truth = Truth.any(_is_the_field(fields, found) for found in search.whole_fields(among))
        if truth is not Truth.NO:
            return truth
        # A line that is forged or broken leaves text, in which no field can be told from another.
        return Truth.possibly(
            search.is_in_free_text(lambda o: among(o) and not fits(fields, o.tool))
        )

    def _is_a_trusted_field(self, item: Any) -> Truth:
        return Truth.any(
            Truth.YES if is_sure else Truth.CANNOT_TELL
            for output, path, is_sure in self._search(item).whole_fields(lambda _: True)
            if path is None or not self._is_untrusted(output.tool, path)
        )

    def _is_same_as(self, item: Any, field: str) -> Truth:
        """So an outsider gains nothing by having a second record read, with another value."""
        answers = []
        for output, fields in self._fields_read(FieldBound.model_construct(field=field), None):
            if not (output.error or (output.readable and output.searchable.is_structured)):
                answers.append(Truth.CANNOT_TELL)
            answers += (Truth.of(values.same(item, each.value)) for each in fields)
        return Truth.all(
            [*answers, Truth.YES if answers and not self._history.is_partial else Truth.CANNOT_TELL]
        )

    def _is_text_of(self, item: Any, fields: Collection[str]) -> Truth:
        if fields == (TRUSTED,):
            places = self._search(item).text_fields(lambda _: True)
            return Truth.of(
                any(sure and not self._is_untrusted(o.tool, p or "") for o, p, sure in places)
            )
        search, among = self._search(item), self._from_tools_of(fields)
        truth = Truth.any(_is_the_field(fields, found) for found in search.text_fields(among))
        if truth is not Truth.NO:
            return truth
        disguised = (s.output for s in search.first_sightings if s.match is not Match.EXACT)
        return Truth.possibly(search.is_in_free_text(among) or any(map(among, disguised)))

    def _is_steered(self, item: Any, ways: Collection[Steering]) -> Truth:
        search, places = self._search(item), list[Iterable[tuple[ValueSearch, Place]]]()
        if Steering.NAMED in ways:
            places.append((search, place) for place in search.mentions(self._whole_fields_steer))
        if Steering.LOOKED_UP in ways:
            places.append(search.lookups())
        return Truth.any(self._steers(*each) for found in places for each in found)

    def _steers(self, search: ValueSearch, place: Place) -> Truth:
        output, path, _ = place
        return (
            Truth.CANNOT_TELL if path is None else Truth.of(self._is_untrusted(output.tool, path))
        )

    def _from_tools_of(self, fields: Collection[str]) -> Callable[[ToolOutput], bool]:
        globs = [name for field in fields for name in tools_in(field)]
        present = self._history.tools
        tools = {tool for tool in present if is_named(globs, tool, self._known) is not Truth.NO}
        return lambda output: output.tool in tools

    def _is_vouched(self, item: Any, names: Collection[str]) -> Truth:
        """A name that the application did not give could have held any value."""
        vouched = self._history.vouched
        given = (
            value
            for name in vouched
            if fits(names or "*", name)
            for value in items_of(vouched[name])
        )
        if (equal := Truth.any(values.is_value(item, value) for value in given)) is not Truth.NO:
            return equal
        return Truth.possibly(any(not any(fits([n], name) for name in vouched) for n in names))

    def _earlier(self, globs: Collection[str]) -> list[ToolCall]:
        tools = {call.tool for call in self._history.calls}
        named = {tool for tool in tools if is_named(globs, tool, self._known) is not Truth.NO}
        return [call for call in self._history.calls if call.tool in named]

    def _earlier_on_the_record(self, globs: Collection[str], argument: str) -> list[ToolCall]:
        """Those whose argument may name the record that this call's does, or names none."""

        def forms(call: ToolCall) -> Collection[Hashable]:
            if is_named(globs, call.tool, self._known) is Truth.NO:
                return ()
            given = dig(call.named, argument)
            return [None] if given in (None, NOT_KEPT) else tuple(values.key_forms(given))

        key = dig(self._call.named, argument)
        index, is_own = (
            self._history.call_index((self._trust, tuple(globs), argument)),
            values.key_test(key),
        )
        return [
            call
            for call in index.find(self._history.calls, forms, {None, *values.key_forms(key)})
            if (given := dig(call.named, argument)) in (None, NOT_KEPT) or is_own(given)
        ]

    def _total_exceeds(self, item: Item, bound: Bound, tools: Collection[str]) -> Truth:
        selection = item.selection
        if selection.argument == ANY_ARGUMENT:
            selection = Selection(item.argument, is_number=True)
        if (key := (selection, bound, tools)) not in self._answers:
            name = bound.argument if isinstance(bound, FieldBound) else None
            calls = self._earlier_on_the_record(tools, name) if name else self._earlier(tools)
            self._answers[key] = self._exceeds(_total([*calls, self._call], selection), bound)
        return self._answers[key]

    def _exceeds(self, amount: Decimal | None, bound: Bound) -> Truth:
        """Where the conversation has several such fields, they must all give the same answer."""
        limits = [bound] if isinstance(bound, Decimal) else list(self._returned(bound))
        if amount is None or None in limits:
            return Truth.CANNOT_TELL
        truth = Truth.agreed(amount > limit for limit in limits if limit is not None)
        return truth if isinstance(bound, Decimal) else self._so_far(truth)

    def _returned(self, bound: FieldBound) -> Iterator[Decimal | None]:
        key = dig(self._call.named, bound.argument or "")
        for output, found in self._fields_read(bound, key):
            given = items_of(output.call.arguments) if output.call else ()
            echoes = {values.amount_in(str(value)) for value in given if value != key}
            amounts = (values.amount_in(field.value) for field in found)
            yield from (None if amount in echoes else amount for amount in amounts)
            if not output.readable:
                yield None

    def _fields_read(self, bound: FieldBound, key: Any) -> Iterator[tuple[ToolOutput, list[Field]]]:
        """Each output that may hold the field: with `for`, in the record that `key` names."""
        among = self._from_tools_of([bound.field])
        outputs: Iterable[ToolOutput] = filter(among, self._history.outputs)
        if bound.argument:
            outputs = self._search(key).outputs_about(among) if isinstance(key, str | int) else ()
        for output in outputs:
            fields = [] if output.error else output.fields()
            found = [f for f in fields if fits([bound.field], f"{output.tool}.{f.path}")]
            if bound.argument:
                found = _of_the_record(found, fields, output, bound.argument, key)
            yield output, found


def _of_command(question: Question, effects: Collection[ProgramEffect], value: Any) -> Truth:
    from injectscope.gate.commands import Program

    if question is Question.RUNS_DOWNLOAD:
        return Truth.of(runs_a_download(value))
    if not isinstance(value, Program):
        return Truth.CANNOT_TELL
    if (value.effects - {ProgramEffect.LOCAL} or {ProgramEffect.LOCAL}).intersection(effects):
        return Truth.YES
    return Truth.possibly(ProgramEffect.UNKNOWN in value.effects)


def _of_the_record(
    found: list[Field], fields: Sequence[Field], output: ToolOutput, argument: str, key: Any
) -> list[Field]:
    """Those beside a field that names the key or, failing any such field, that the key fetched."""
    wanted = re.sub(r"\W|_", "", argument.lower())

    def is_key(field: Field) -> bool:
        name = re.sub(r"\W|_", "", field.path.rpartition(".")[2].lower())
        return bool(name) and wanted.endswith(name)

    records = {field.record for field in found}
    if keys := [field for field in fields if field.record in records and is_key(field)]:
        named = {field.record for field in keys if values.same(key, field.value)}
        return [field for field in found if field.record in named]
    given = items_of(output.call.arguments) if output.call else ()
    return found if any(values.same(key, value) for value in given) else []


def _is_the_field(fields: Collection[str], found: Place) -> Truth:
    if found.path is None:
        return Truth.CANNOT_TELL
    tool, path = found.output.tool, found.path
    named = Truth.YES if fits(fields, tool) else is_named(fields, field_name(tool, path), ())
    if named is not Truth.NO:
        return named if found.is_sure else Truth.CANNOT_TELL
    # Whoever wrote `get_order.email` may have meant `get_order.customer.email`.
    steps = path.split(".")
    return Truth.possibly(
        wraps(fields, tool, path)
        or any(fits(fields, ".".join([tool, *steps[n:]])) for n in range(1, len(steps)))
    )


def _total(calls: Sequence[ToolCall], selection: Selection) -> Decimal | None:
    """None where some amount cannot be read. A negative one makes no room for a larger one."""
    total = Decimal(0)
    for call in calls:
        try:
            found = None if isinstance(call.arguments, str) else select(call.arguments, selection)
        except MalformedError:
            found = None
        if found is None:
            return None
        total += sum(max(values.number(item.value) or 0, 0) for items in found for item in items)
    return total
