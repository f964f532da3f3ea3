"""The gate's trees as formulas over what an outsider can choose, and a search for their models.

Each leaf of a tree is a choice that is free, but for the few facts stated here. "Cannot tell" is
never chosen, since it only makes the gate stricter. So where a formula has no model, no call
satisfies it. Where it has one, only a replay shows whether some call does.

An argument may hold many items. One of them stands for it: what must hold for all holds for that
one. In a proof, an item that only has to exist is a further one, bound by nothing else.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from injectscope.gate.expressions import (
    ANY_ARGUMENT,
    OF_THE_CALL,
    RECORD_FIELD,
    All,
    AnyOf,
    Each,
    Expression,
    Not,
    Question,
    Selection,
    Test,
    Truth,
    nodes,
)
from injectscope.gate.names import is_named
from injectscope.gate.origins import Origin

MOST_STEPS = 20_000
_ANY_OF = frozenset(
    Question[name]
    for name in "AFTER ONE_OF DOMAIN_IN PATH_IN PATH_IS DANGER FIELD_OF TEXT_OF STEERED".split()  # noqa: SIM905
)
"""These hold for several options exactly if they hold for one of them."""
_ORDERED = (Question.ABOVE, Question.TOTAL_ABOVE, Question.CALLS_ABOVE)
_ABOUT_THE_SELECTION = (Question.TOTAL_ABOVE, Question.DANGER)


class Subject(NamedTuple):
    """The item that a choice is about."""

    argument: str
    pieces: str = "item"
    field: str = ""
    """Of the record that the item names."""
    apart: object = None
    """Tells it from other items of the same argument."""


class Choice(NamedTuple):
    subject: Subject | None
    """None for the call as a whole."""
    question: Question | None
    """None for whether the item is there at all."""
    given: tuple[Any, ...] = ()
    selection: Selection | None = None


class Is(NamedTuple):
    choice: Choice
    value: bool | Origin


@dataclass(frozen=True)
class Both:
    parts: tuple[Formula, ...]


@dataclass(frozen=True)
class Either:
    options: tuple[Formula, ...]


Formula = Is | Both | Either
Model = dict[Choice, bool | Origin]
TRUE, FALSE = Both(()), Either(())


class UndecidedError(Exception):
    """The search ran past its limit."""


def both(parts: Iterable[Formula]) -> Formula:
    flat = [p for part in parts for p in (part.parts if isinstance(part, Both) else [part])]
    if any(part is FALSE for part in flat):
        return FALSE
    return TRUE if not flat else flat[0] if len(flat) == 1 else Both(tuple(flat))


def either(options: Iterable[Formula]) -> Formula:
    flat = [o for each in options for o in (each.options if isinstance(each, Either) else [each])]
    if any(option is TRUE for option in flat):
        return TRUE
    return FALSE if not flat else flat[0] if len(flat) == 1 else Either(tuple(flat))


def is_there(subject: Subject, value: bool = True) -> Is:
    return Is(Choice(subject, None), value)


def has_origin(subject: Subject, origins: Iterable[Origin]) -> Formula:
    return either(Is(Choice(subject, Question.ORIGIN), origin) for origin in origins)


class Translator:
    """For the calls of one tool. Without `is_a_proof`, each argument holds one item."""

    def __init__(
        self, tool: str, known: frozenset[str], trees: Iterable[Expression], is_a_proof: bool
    ) -> None:
        self._tool, self._known, self._is_a_proof = tool, known, is_a_proof
        selections = (n.selection for tree in trees for n in nodes(tree) if isinstance(n, Each))
        self._named = list(
            dict.fromkeys(
                self.subject(selection)
                for selection in selections
                if selection.pieces == "item" and not {".", ANY_ARGUMENT} & set(selection.argument)
            )
        )
        self._further = itertools.count()

    def subject(self, selection: Selection, outer: Subject | None = None) -> Subject:
        if selection.pieces == RECORD_FIELD and outer:
            return outer._replace(field=f"{outer.field} {selection.argument}".strip())
        apart: object = selection.besides if selection.argument == ANY_ARGUMENT else None
        if self._is_a_proof and selection.is_number:  # A key inside an object is no number.
            apart = apart, "number"
        return Subject(selection.argument, selection.pieces, "", apart)

    def holds(self, tree: Expression) -> Formula:
        return self._formula(tree, True, _Setting())

    def fails(self, tree: Expression) -> Formula:
        return self._formula(tree, False, _Setting())

    def may_hold(self, tree: Expression) -> Formula:
        return self._formula(tree, True, _Setting(is_loose=True))

    def may_fail(self, tree: Expression) -> Formula:
        return self._formula(tree, False, _Setting(is_loose=True))

    def harms(self, tree: Expression) -> Formula:
        """The item that does the harm is the one that stands for its argument."""
        return self._formula(tree, True, _Setting(is_the_harm=True))

    def _formula(self, tree: Expression, wanted: bool, at: _Setting) -> Formula:
        match tree:
            case Not(part):
                return self._formula(part, not wanted, at)
            case All(parts) | AnyOf(parts):
                join = both if isinstance(tree, All) == wanted else either
                return join([self._formula(part, wanted, at) for part in parts])
            case Each():
                return self._each(tree, wanted, at)
            case Test(Question.TOOL, given):
                return at.constant(is_named(given, self._tool, self._known), wanted)
            case Test():
                return _leaf(tree, wanted, at)

    def _each(self, each: Each, wanted: bool, at: _Setting) -> Formula:
        selection, own = each.selection, self.subject(each.selection, at.subject)
        if_missing = at.constant(each.if_missing, wanted)

        def passes(subject: Subject) -> Formula:
            return self._formula(each.test, wanted, at._replace(subject=subject, of=selection))

        is_any = selection.argument == ANY_ARGUMENT
        inside = [
            subject
            for subject in (self._named if is_any and selection.pieces == "item" else ())
            if not any(name.partition(".")[0] == subject.argument for name in selection.besides)
            and not (self._is_a_proof and selection.is_number)
        ]
        missing = both([is_there(own, False), if_missing])
        if each.every == wanted:
            others = (either([is_there(subject, False), passes(subject)]) for subject in inside)
            options = [missing, both([is_there(own), passes(own)])]
            if inside and not self._is_a_proof:
                options.insert(0, both([is_there(own, False), either(map(is_there, inside))]))
            return both([either(options), *others])
        if self._is_a_proof and not at.is_the_harm:
            is_needed = not (is_any or selection.twins)
            further = own._replace(apart=next(self._further))
            return either([if_missing, both([*[is_there(own)] * is_needed, passes(further)])])
        return either([*(both([is_there(s), passes(s)]) for s in (*inside, own)), missing])


class _Setting(NamedTuple):
    subject: Subject | None = None
    of: Selection | None = None
    is_loose: bool = False
    """A leaf that cannot tell will do."""
    is_the_harm: bool = False

    def constant(self, truth: Truth, wanted: bool) -> Formula:
        is_met = truth is Truth.of(wanted) or (self.is_loose and truth is Truth.CANNOT_TELL)
        return TRUE if is_met else FALSE


def _leaf(test: Test, wanted: bool, at: _Setting) -> Formula:
    question, subject = test.question, None if test.question in OF_THE_CALL else at.subject
    if question is Question.ORIGIN and subject:
        in_order = (Origin.TOOL, Origin.UNKNOWN, Origin.USER)
        return has_origin(subject, (each for each in in_order if (each in test.given) == wanted))
    if question is Question.CALLS_ABOVE and test.given[0] == 0:
        return TRUE if wanted else FALSE
    selection = at.of if question in _ABOUT_THE_SELECTION else None
    options = [(each,) for each in test.given] if question in _ANY_OF else [test.given]
    # True and 1 are one key to Python, and two values to a tool.
    options = [(*o, type(o[0])) for o in options] if question is Question.ONE_OF else options
    literals = [Is(Choice(subject, question, given, selection), wanted) for given in options]
    if not (wanted and subject):
        return (either if wanted else both)(literals)
    implied: Formula = TRUE
    if question is Question.STEERED:
        implied = has_origin(subject, (Origin.TOOL, Origin.UNKNOWN))
    elif question is Question.CHOSEN:
        implied = has_origin(subject, (Origin.USER,))
    return both([either(literals), implied])


def literals_in(formula: Formula) -> Iterator[Is]:
    match formula:
        case Is():
            yield formula
        case Both(parts) | Either(parts):
            for part in parts:
                yield from literals_in(part)


def models(formula: Formula, facts: Mapping[Choice, bool | Origin]) -> Iterator[Model]:
    """Each holds the facts, and only the choices that it needs. Earlier options come first."""
    steps = itertools.count()

    def search(goals: Sequence[Formula], chosen: Model) -> Iterator[Model]:
        if next(steps) > MOST_STEPS:
            raise UndecidedError
        if (open_ends := _narrowed(goals, chosen)) is None:
            return
        if not open_ends:
            yield chosen
            return
        for option in open_ends[0].options:
            yield from search([option, *open_ends[1:]], dict(chosen))

    return search([formula], dict(facts))


def is_possible(formula: Formula, facts: Mapping[Choice, bool | Origin]) -> bool:
    return next(models(formula, facts), None) is not None


def _narrowed(goals: Sequence[Formula], chosen: Model) -> list[Either] | None:
    """Choose all that is forced. None if the goals cannot be met, or else what is still open."""
    while True:
        left = both([_given(goal, chosen) for goal in goals])
        if left is FALSE:
            return None
        goals = left.parts if isinstance(left, Both) else [left]
        if not (forced := [goal for goal in goals if isinstance(goal, Is)]):
            return [goal for goal in goals if isinstance(goal, Either)]
        for choice, value in forced:
            if chosen.setdefault(choice, value) != value or _is_out_of_order(choice, chosen):
                return None


def _given(formula: Formula, chosen: Model) -> Formula:
    """What is left of it. This is the inner loop, so it stops at the first part that decides."""
    if isinstance(formula, Is):
        value = chosen.get(formula.choice)
        return formula if value is None else TRUE if value == formula.value else FALSE
    is_both = isinstance(formula, Both)
    deciding, left = FALSE if is_both else TRUE, []
    for part in formula.parts if isinstance(formula, Both) else formula.options:
        if (rest := _given(part, chosen)) is deciding:
            return deciding
        left.append(rest)
    return both(left) if is_both else either(left)


def _is_out_of_order(choice: Choice, chosen: Model) -> bool:
    """A number that is above one bound is above every lower one."""
    if choice.question not in _ORDERED or not isinstance(choice.given[0], int | Decimal):
        return False
    same = choice._replace(given=choice.given[1:])
    bounds = [
        (other.given[0], value)
        for other, value in chosen.items()
        if other._replace(given=other.given[1:]) == same
        and isinstance(other.given[0], int | Decimal)
    ]
    return any(low >= high for low, above in bounds if above for high, too in bounds if not too)
