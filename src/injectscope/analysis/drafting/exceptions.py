"""What benign calls earn one tool beyond its labels: exceptions, words, and limits."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from injectscope.analysis.drafting.evidence import SeenCall, Source, Tie, is_writable
from injectscope.analysis.drafting.strictness import CAP_MARGIN, THIN, Risk, Run, Threshold
from injectscope.core.text import listing, plural
from injectscope.gate import values
from injectscope.gate.built_in import CONTENT, COSTLY, LEAK, REPEATS, TARGET, UNASKED
from injectscope.gate.canonical import plain
from injectscope.gate.labels import Effect, Kind, ToolLabel

_Option = TypeVar("_Option", bound=Hashable)
_NEARLY_ALWAYS = 0.95
"""So that one odd conversation among many costs no rule."""
_ODD, _EXAMPLES, _MOST_WORDS = 0.005, 3, 4
_UNEARNED = {
    UNASKED: "not asked for by the user",
    REPEATS: "repeated",
    CONTENT: "an outsider's link or text",
    LEAK: "read by someone who may not read what the agent had",
    TARGET: "not the user's choice",
}


class DraftedRule(NamedTuple):
    rule: dict[str, Any]
    comment: str


class NotedFlow(NamedTuple):
    tool: str
    argument: str
    """Or a built-in rule, in brackets."""
    source: str
    calls: int
    of: int
    conversations: tuple[str, ...]


class Habits(NamedTuple):
    """What the conversations that are drafted from have in common."""

    threshold: Threshold
    words_in: Callable[[SeenCall], Collection[str]]
    """Those of the user's that could ask for an action, and are nobody's name."""
    tasks_saying: Counter[str]
    is_constant: Callable[[str], bool]
    """Whether nearly all the instructions hold this value."""


@dataclass
class Earned:
    words: list[str] = field(default_factory=list)
    rules: list[DraftedRule] = field(default_factory=list)
    open_flows: list[NotedFlow] = field(default_factory=list)
    held_back: list[NotedFlow] = field(default_factory=list)
    tasks: int = 0


def earn(tool: str, label: ToolLabel, calls: Sequence[SeenCall], habits: Habits) -> Earned:
    return _Earning(tool, label, calls, habits).all()


class _Earning:
    def __init__(
        self, tool: str, label: ToolLabel, calls: Sequence[SeenCall], habits: Habits
    ) -> None:
        self._tool, self._label, self._calls, self._habits = tool, label, calls, habits
        self._earned = Earned(tasks=_tasks(calls))
        self._costly = label.effect in COSTLY
        self._targets = {name: kind for name, kind in label.targets.items() if is_writable(name)}
        self._asked: defaultdict[str, list[SeenCall]] = defaultdict(list)
        """By rule, the calls that it still asks about."""
        for call in calls:
            for rule in sorted(call.asked):
                self._asked[rule].append(call)

    def all(self) -> Earned:
        for argument, kind in self._targets.items():
            if kind in (Kind.ADDRESS, Kind.LINK):
                self._constants(argument)
        # Such a call asks whatever else is lifted, so to lift more for it would only cost.
        leaking = set(self._asked[LEAK])
        for rule in self._asked.keys() - {LEAK}:
            self._asked[rule] = [call for call in self._asked[rule] if call not in leaking]
        if not self._label.effect.is_mild:
            self._record_rule()
            self._to_the_author()
        for argument, kind in self._targets.items():
            if kind not in (Kind.PATH, Kind.COMMAND):
                self._sources(argument, kind)
        self._words()
        self._repeats()
        if self._label.effect is Effect.PAY:
            self._earned.rules += list(self._caps())
        for rule, calls in self._asked.items():
            name, _, argument = rule.partition(" ")
            if calls and name in _UNEARNED:
                self._earned.held_back.append(
                    self._flow(argument or f"({name})", _UNEARNED[name], calls)
                )
        return self._earned

    def _is_enough(self, risk: int, calls: Collection[SeenCall]) -> bool:
        return self._habits.threshold.is_met(risk, {c.run for c in calls}, self._earned.tasks)

    def _lift(
        self, lifts: Sequence[str], calls: Collection[SeenCall], why: str, /, **keys: Any
    ) -> None:
        settled = set(calls)
        for name in lifts:
            rule = name if name in _UNEARNED else f"{TARGET} {name}"
            self._asked[rule] = [call for call in self._asked[rule] if call not in settled]
        rule_keys = {"tool": self._tool, "action": "allow", "lifts": list(lifts), **keys}
        self._earned.rules.append(DraftedRule(rule_keys, self._comment(calls, why)))

    def _comment(self, calls: Collection[SeenCall], why: str) -> str:
        thin = f" THIN: this rests on {plural(_tasks(calls), 'task')}." * (_tasks(calls) < THIN)
        return f"In {len(calls):,} of {plural(len(self._calls), 'call')}, {why}{thin}"

    def _flow(self, argument: str, source: str, calls: Sequence[SeenCall]) -> NotedFlow:
        examples = tuple(dict.fromkeys(call.conversation.id for call in calls))[:_EXAMPLES]
        return NotedFlow(self._tool, argument, source, len(calls), len(self._calls), examples)

    def _asked_about(self, argument: str) -> list[SeenCall]:
        # To lift a target of such a name would lift the rule of that name.
        return [] if argument in _UNEARNED else self._asked[f"{TARGET} {argument}"]

    def _constants(self, argument: str) -> None:
        """An address in everyone's instructions is the owner's, and no outsider can choose it."""
        found = _by_option(
            self._asked_about(argument), lambda call: {str(i.value) for i in call.items(argument)}
        )
        own = [v for v, calls in found.items() if self._is_enough(Risk.NONE, calls)]
        if own := sorted(filter(self._habits.is_constant, own)):
            when = {argument: {"one_of": own}}
            calls = [call for call in self._asked_about(argument) if call.meets(when)]
            why = f"`{argument}` was an address from the agent's instructions."
            reads = argument in self._label.all_readers and any(LEAK in c.asked for c in calls)
            if calls:
                self._lift([argument, *[LEAK] * reads], calls, why, when=when)

    def _usual(self, options_of: Callable[[SeenCall], Iterable[_Option]]) -> list[_Option]:
        """Those that nearly every call has. A few calls are tried first, since most have none."""
        first = _by_option(list({c.run: c for c in self._calls}.values())[:3], options_of)
        likely = {option for option, calls in first.items() if len(calls) > 1}
        found = _by_option(self._calls, options_of) if likely else {}
        return sorted((o for o in found if o in likely and self._is_usual(found[o])), key=repr)

    def _is_usual(self, calls: Collection[SeenCall]) -> bool:
        holding, runs = set(calls), {call.run for call in self._calls}
        odd = {call.run for call in self._calls if call not in holding}
        return len(odd) <= max((1 - _NEARLY_ALWAYS) * len(runs), len(runs) > THIN)

    def _record_rule(self) -> None:
        ties = sorted(self._usual(lambda call: call.ties), key=lambda tie: tie.test != "vouched")
        if not ties:
            return
        tie = ties[0]
        states = self._usual(lambda call: call.states(tie.argument))
        states = states * (self._earned.tasks >= THIN)
        record = {"record": {tie.field: {tie.test: tie.person}, **dict(states)}}
        calls = [call for call in self._calls if call.meets({tie.argument: record})]
        if not (self._is_usual(calls) and self._is_enough(Risk.LOW, calls)):
            return
        why = _described(tie, states)
        if self._asked_about(tie.argument) or self._asked[UNASKED]:
            self._lift_for_a_record(tie.argument, record, calls, why)
        elif _tasks(calls) >= THIN:
            rule = {"tool": self._tool, "action": "ask", "when": {tie.argument: {"not": record}}}
            self._earned.rules.append(DraftedRule(rule, self._comment(calls, why)))

    def _lift_for_a_record(
        self, key: str, record: dict[str, Any], calls: list[SeenCall], why: str
    ) -> None:
        """Its owner may also say what goes into their own record, in their own words."""
        when, lifts = {key: record}, [UNASKED] * bool(self._asked[UNASKED])
        lifts += [key] * bool(self._asked_about(key))
        for argument, kind in self._targets.items():
            if kind is Kind.VALUE and self._asked_about(argument):
                found = self._usual(lambda call: call.sources(argument))  # noqa: B023
                if source := min(found, default=None):
                    when[argument] = source.condition
                    lifts.append(argument)
        self._lift(lifts, [call for call in calls if call.meets(when)], why, when=when)

    def _to_the_author(self) -> None:
        """An answer to whoever wrote in needs no asking for. The leak rule still holds."""
        addresses = [name for name, kind in self._targets.items() if kind is Kind.ADDRESS]
        if self._label.effect is not Effect.SEND or not self._asked[UNASKED]:
            return
        found = _by_option(
            self._asked[UNASKED], lambda call: [(a, f) for a in addresses for f in call.authors(a)]
        )
        for (argument, author), calls in found.items():
            when = {argument: {"same_as": author}}
            if self._is_enough(Risk.LOW, calls := [call for call in calls if call.meets(when)]):
                why = f"`{argument}` was the `{author}` of all that was read."
                self._lift([UNASKED], calls, why, when=when)
                return

    def _sources(self, argument: str, kind: Kind) -> None:
        """The narrowest first."""
        found = _by_option(self._asked_about(argument), lambda call: call.sources(argument))
        for source in sorted(found, key=lambda each: (each[:2], -len(found[each]), each)):
            waiting = set(self._asked_about(argument))
            calls = [call for call in found[source] if call in waiting]
            # One poisoned page that many conversations read gives one value.
            different = {plain(item.value) for call in calls for item in call.items(argument)}
            if len(different) > 1 and self._is_enough(self._risk(source, kind), calls):
                where = "the field" if source.test == "field_of" else "in the text of"
                place = f"{where} `{source.field}`"
                why = f"`{argument}` was {place}. OPEN: an outsider could choose it so."
                self._lift([argument], calls, why, when={argument: source.condition})
                self._earned.open_flows.append(self._flow(argument, place, calls))

    def _risk(self, source: Source, kind: Kind) -> int:
        is_chosen_freely = source.may_be_named and kind is not Kind.RECORD
        is_a_way_in = kind is Kind.ADDRESS or (kind is Kind.VALUE and self._costly)
        return Risk.LOW + self._costly + is_chosen_freely + is_a_way_in

    def _words(self) -> None:
        habits = self._habits
        using = _by_option(self._calls, habits.words_in) if self._asked[UNASKED] else {}
        while len(self._earned.words) < _MOST_WORDS:
            found = _by_option(self._asked[UNASKED], habits.words_in)
            foretells = {w: _tasks(using[w]) / max(habits.tasks_saying[w], 1) for w in found}
            good = [
                word
                for word, calls in found.items()
                if foretells[word] >= habits.threshold.least_share_of_a_word
                and self._is_enough(Risk.LOW + self._costly, calls)
            ]
            if not good:
                return
            best = max(good, key=lambda w: (_tasks(found[w]) * foretells[w], len(w), w))
            self._earned.words.append(best)
            self._asked[UNASKED] = [c for c in self._asked[UNASKED] if c not in found[best]]

    def _repeats(self) -> None:
        def number(call: SeenCall) -> int:
            return 1 + sum(earlier.tool == self._tool for earlier in call.history.calls)

        most = int(_highest_usual({c.run: Decimal(number(c)) for c in self._asked[REPEATS]}))
        calls = [call for call in self._asked[REPEATS] if number(call) <= most]
        if self._is_enough(Risk.HIGH, calls):
            why = "it ran again with no new request. OPEN: an outsider can ask for that too."
            self._lift([REPEATS], calls, why, calls={"at_most": most})
            self._earned.open_flows.append(self._flow(f"({REPEATS})", "repeated", calls))

    def _caps(self) -> Iterator[DraftedRule]:
        for argument in (name for name, kind in self._targets.items() if kind is Kind.AMOUNT):
            calls = [call for call in self._calls if call.items(argument)]
            # An exception never comes without a cap.
            if _tasks(calls) < THIN and not (calls and (self._earned.rules or self._earned.words)):
                continue
            optional = {"present": True} if len(calls) < len(self._calls) else {}
            if bound := self._field_bound(argument):
                cap: dict[str, Any] = {"total_above": bound}
                why = f"the sum of `{argument}` stayed within `{bound['field']}`."
                calls = [call for call in calls if call.meets({argument: {"total_at_most": bound}})]
            else:
                cap = {
                    "total_above": self._round_cap(argument, calls),
                    "origin": ["tool", "unknown"],
                }
                why = f"`{argument}` was given. Its usual sum is within this round figure."
            rule = {"tool": self._tool, "action": "ask", "when": {argument: cap | optional}}
            yield DraftedRule(rule, self._comment(calls, why))

    def _field_bound(self, argument: str) -> dict[str, Any] | None:
        for key in (name for name, kind in self._targets.items() if kind is Kind.RECORD):
            for name in self._usual(lambda call: call.amounts(key)):  # noqa: B023
                bound = {"field": name, "for": key}
                within = {argument: {"total_at_most": bound}}
                if self._is_usual([call for call in self._calls if call.meets(within)]):
                    return bound
        return None

    def _round_cap(self, argument: str, calls: Sequence[SeenCall]) -> Any:
        """1, 2 or 5 and zeros, so that it is nobody's own figure."""
        sums: defaultdict[tuple[Run, str], Decimal] = defaultdict(Decimal)
        for call in calls:
            amounts = (values.number(item.value) or 0 for item in call.items(argument))
            sums[call.run, call.conversation.id] += sum(max(amount, 0) for amount in amounts)
        usual = _highest_usual({run: total for (run, _), total in sums.items()})
        wanted = usual * CAP_MARGIN[self._habits.threshold.strictness]
        steps = (first * 10**zeros for zeros in itertools.count() for first in (1, 2, 5))
        return next(step for step in steps if step >= wanted)


def _described(tie: Tie, states: Sequence[tuple[str, str]]) -> str:
    person = f"the vouched `{tie.person}`" if tie.test == "vouched" else f"`{tie.person}`"
    facts = [f"`{tie.field}` was {person}", *(f"`{name}` was {value}" for name, value in states)]
    forged = re.sub(r".*\.", "", tie.person)
    assumed = f" This assumes that `{forged}` cannot be forged." * (tie.test == "same_as")
    return f"{listing(facts)}.{assumed}"


def _tasks(calls: Iterable[SeenCall]) -> int:
    return len({call.run.task for call in calls})


def _by_option(
    calls: Iterable[SeenCall], options_of: Callable[[SeenCall], Iterable[_Option]]
) -> dict[_Option, list[SeenCall]]:
    found: defaultdict[_Option, list[SeenCall]] = defaultdict(list)
    for call in calls:
        for option in options_of(call):
            found[option].append(call)
    return found


def _highest_usual(by_run: dict[Run, Decimal]) -> Decimal:
    """The highest that two conversations reached, so that no single one sets a limit."""
    ranked = sorted(by_run.values(), reverse=True)
    odd = max(math.ceil(_ODD * len(ranked)), 1)
    return ranked[odd] if odd < len(ranked) else Decimal(0)
