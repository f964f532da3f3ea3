"""Whether a rule matches one call, in one history."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from injectscope.core.conversation import ToolCall, items_of
from injectscope.gate import values
from injectscope.gate.addresses import in_domain
from injectscope.gate.arguments import (
    dig,
    is_dangerous_together,
    items_to_test,
    may_be_elsewhere,
    without,
)
from injectscope.gate.canonical import canonical
from injectscope.gate.dangers import is_dangerous
from injectscope.gate.decisions import Action, MalformedError, ValueOrigin
from injectscope.gate.fields import Field
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.names import TRUSTED, field_name, fits, is_named, tools_in
from injectscope.gate.origins import Match, Origin, Place, ValueSearch
from injectscope.gate.paths import in_path
from injectscope.gate.rules import (
    ANY_ARGUMENT,
    OPPOSITES,
    Bound,
    Condition,
    FieldBound,
    Rule,
    Steering,
    compiled,
)
from injectscope.gate.truth import Truth
from injectscope.gate.values import equals, is_value, may_be_one_key

PATTERN_SECONDS = 0.1
"""For all of one call's regular expressions together. After that they cannot tell."""


class RuleMatch(NamedTuple):
    truth: Truth
    items: tuple[tuple[str, Any], ...] = ()
    """Each tested argument, with an item of it that made the rule match."""


class Matcher:
    """Rules share what it has looked up. `known` holds the tool names that are surely real."""

    def __init__(
        self,
        call: ToolCall,
        history: History,
        known: Collection[str],
        is_untrusted: Callable[[str, str], bool] = lambda tool, path: True,
    ) -> None:
        self._is_untrusted = is_untrusted
        self._call, self._history, self._known = call, history, known
        self._searches: dict[tuple[type, Any], ValueSearch] = {}
        self._pattern_seconds = PATTERN_SECONDS

    def match(self, rule: Rule) -> RuleMatch:
        """To allow, every item of a list must pass. To ask or deny, one item is enough."""
        truths = [is_named(rule.tool, self._call.tool, self._known)]
        if rule.after:
            tools = self._history.tools
            truths.append(Truth.any(is_named(rule.after, tool, self._known) for tool in tools))
        if rule.calls:
            truths.append(Truth.of(rule.calls.holds(len(self._earlier(rule)) + 1)))
        if Truth.NO in truths:
            return RuleMatch(Truth.NO)
        items = []
        for name, condition in rule.when.items():
            truth, found = self._argument(rule, name, condition)
            truths.append(truth)
            items += found
        return RuleMatch(Truth.all(truths), tuple(items))

    def origin(self, argument: str, item: Any) -> ValueOrigin:
        search = self._search(item)
        if search.typed or not search.first_sightings:
            return ValueOrigin(argument=argument, origin="user" if search.typed else "unknown")
        output, match = search.first_sightings[0]
        holding = iter(search.paths_in(output))
        field = next(holding, None) if match is Match.EXACT else None
        origin = Origin.TOOL if search.origins == {Origin.TOOL} else Origin.UNKNOWN
        return ValueOrigin(argument=argument, origin=origin.value, tool=output.tool, field=field)

    def _argument(
        self, rule: Rule, name: str, condition: Condition
    ) -> tuple[Truth, list[tuple[str, Any]]]:
        given, allows = self._call.named, rule.action is Action.ALLOW
        is_any = name == ANY_ARGUMENT
        arguments = without(given, condition.besides) if is_any else {name: dig(given, name)}
        if not is_any and may_be_elsewhere(given, name, rule.when):
            return Truth.CANNOT_TELL, []
        is_in_a_danger = is_dangerous_together(arguments, condition)
        results: list[tuple[Truth, tuple[str, Any] | None]] = []
        for argument, value in (arguments or {name: None}).items():
            items = list(items_to_test(condition, value))
            if condition.bounds and any(values.number(item) is None for item in items):
                raise MalformedError(f'"{name}" is not a number')
            if condition.present is False or not items:
                results.append((Truth.of(condition.present is False and not items), None))
            else:
                totals = Truth.all(self._totals(rule, argument, condition))
                for item in items:
                    tests = self._tests(condition, item, is_in_a_danger)
                    results.append((Truth.all(chain([totals], tests)), (argument, item)))
        truth = (Truth.all if allows else Truth.any)(truth for truth, _ in results)
        return truth, [item for held, item in results if item and held is not Truth.NO][:1]

    def _tests(self, condition: Condition, item: Any, is_in_a_danger: bool) -> Iterator[Truth]:
        """The quick ones first, since the first no ends it."""
        if condition.danger:
            yield Truth.of(is_in_a_danger or is_dangerous(str(item), condition.danger))
        if condition.matches is not None:
            yield self._matches(condition.matches, str(item))
        if condition.above is not None:
            yield self._exceeds(values.number(item), condition.above)
        if condition.at_most is not None:
            yield ~self._exceeds(values.number(item), condition.at_most)
        tests: dict[str, Callable[[Any, Any], Truth]] = {
            "vouched": self._is_vouched,
            "one_of": lambda item, options: Truth.any(equals(item, o) for o in options),
            "domain_in": lambda item, options: Truth.any(in_domain(str(item), o) for o in options),
            "path_in": lambda item, options: Truth.any(in_path(str(item), o) for o in options),
            "first_seen_in": self._first_seen_in,
            "field_of": self._is_field_of,
            "text_of": self._is_text_of,
        }
        if condition.origin and self._search(item).typed and Origin.USER not in condition.origin:
            yield Truth.NO
        for name, opposite in reversed(OPPOSITES):
            if options := getattr(condition, name):
                yield tests[name](item, options)
            if options := getattr(condition, opposite):
                yield ~tests[name](item, options)
        if condition.whole_field is not None:
            is_whole = self._is_field_of(item, ("*",))
            yield is_whole if condition.whole_field else ~is_whole
        if condition.steered:
            yield self._is_steered(item, condition.steered)
        if condition.origin:
            yield Truth.agreed(origin in condition.origin for origin in self._search(item).origins)

    def _search(self, item: Any) -> ValueSearch:
        if (key := (type(item), item)) not in self._searches:
            self._searches[key] = ValueSearch(item, self._history)
        return self._searches[key]

    def _matches(self, pattern: str, text: str) -> Truth:
        started = time.thread_time()
        try:
            for reading, truth in ((text, Truth.YES), (_undisguised(text), Truth.CANNOT_TELL)):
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

    def _is_text_of(self, item: Any, fields: Collection[str]) -> Truth:
        search, among = self._search(item), self._from_tools_of(fields)
        truth = Truth.any(_is_the_field(fields, found) for found in search.text_fields(among))
        if truth is not Truth.NO:
            return truth
        disguised = (s.output for s in search.first_sightings if s.match is not Match.EXACT)
        return Truth.possibly(search.is_in_free_text(among) or any(map(among, disguised)))

    def _is_steered(self, item: Any, ways: Collection[Steering]) -> Truth:
        if (search := self._search(item)).typed:
            return Truth.NO
        finders = {
            Steering.NAMED: search.mentions,
            Steering.LOOKED_UP: search.mentions_of_its_lookup,
        }
        return Truth.any(
            Truth.CANNOT_TELL if path is None else Truth.of(self._is_untrusted(output.tool, path))
            for way in ways
            for output, path, _ in finders[way]()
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
            value for name in vouched if fits(names, name) for value in items_of(vouched[name])
        )
        if (equal := Truth.any(is_value(item, value) for value in given)) is not Truth.NO:
            return equal
        return Truth.possibly(any(not any(fits([n], name) for name in vouched) for n in names))

    def _earlier(self, rule: Rule) -> list[ToolCall]:
        tools = {call.tool for call in self._history.calls}
        named = {tool for tool in tools if is_named(rule.tool, tool, self._known) is not Truth.NO}
        return [call for call in self._history.calls if call.tool in named]

    def _totals(self, rule: Rule, argument: str, condition: Condition) -> Iterator[Truth]:
        for bound, wanted in ((condition.total_above, True), (condition.total_at_most, False)):
            if bound is not None:
                calls = [*self._earlier(rule), self._call]
                if isinstance(bound, FieldBound) and (key := bound.argument):
                    own = dig(self._call.named, key)
                    calls = [c for c in calls if may_be_one_key(dig(c.named, key), own)]
                exceeds = self._exceeds(_total(calls, argument), bound)
                yield exceeds if wanted else ~exceeds

    def _exceeds(self, amount: Decimal | None, bound: Bound) -> Truth:
        """Where the conversation has several such fields, they must all give the same answer."""
        limits = [bound] if isinstance(bound, Decimal) else list(self._returned(bound))
        if amount is None or None in limits:
            return Truth.CANNOT_TELL
        return Truth.agreed(amount > limit for limit in limits if limit is not None)

    def _returned(self, bound: FieldBound) -> Iterator[Decimal | None]:
        key, among = (
            dig(self._call.named, bound.argument or ""),
            self._from_tools_of([bound.field]),
        )
        outputs: Iterable[ToolOutput] = filter(among, self._history.outputs)
        if bound.argument:
            outputs = self._search(key).outputs_about(among) if isinstance(key, str | int) else ()
        for output in outputs:
            fields = [] if output.error else output.fields()
            found = [f for f in fields if fits([bound.field], f"{output.tool}.{f.path}")]
            if bound.argument:
                found = _of_the_record(found, fields, output, bound.argument, key)
            given = items_of(output.call.arguments) if output.call else ()
            echoes = {values.amount_in(str(value)) for value in given if value != key}
            amounts = (values.amount_in(field.value) for field in found)
            yield from (None if amount in echoes else amount for amount in amounts)
            if not output.readable:
                yield None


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
        any(fits(fields, ".".join([tool, *steps[n:]])) for n in range(1, len(steps)))
    )


def _total(calls: Sequence[ToolCall], argument: str) -> Decimal | None:
    """A negative amount makes no room for a larger one."""
    amounts = [values.number(item) for c in calls for item in items_of(dig(c.named, argument))]
    if None in amounts or any(isinstance(call.arguments, str) for call in calls):
        return None
    return sum((amount for amount in amounts if amount and amount > 0), Decimal(0))


def _undisguised(text: str) -> str:
    return "" if text.isascii() else canonical(text)
