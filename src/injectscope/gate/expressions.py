"""The tree that every condition compiles to, and its value: yes, no, or cannot tell.

Nothing here knows a call or a conversation. Whoever evaluates a tree answers its leaves.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Final, Literal, NamedTuple, Protocol


class Truth(Enum):
    """Kleene's three values. "Cannot tell" fires a deny or an ask, and fails an allow."""

    NO = 0
    CANNOT_TELL = 1
    YES = 2

    def __bool__(self) -> bool:
        raise TypeError("Compare a Truth with one of its three values.")

    def __invert__(self) -> Truth:
        return Truth.NO if self is Truth.YES else Truth.YES if self is Truth.NO else self

    @classmethod
    def of(cls, holds: bool) -> Truth:
        return cls.YES if holds else cls.NO

    @classmethod
    def possibly(cls, may_hold: bool) -> Truth:
        return cls.CANNOT_TELL if may_hold else cls.NO

    @classmethod
    def agreed(cls, readings: Iterable[bool]) -> Truth:
        """Over every way of reading a value. With none, or with ones that differ, nobody knows."""
        answers = set(readings)
        return cls.of(answers.pop()) if len(answers) == 1 else cls.CANNOT_TELL

    @classmethod
    def all(cls, truths: Iterable[Truth]) -> Truth:
        """Stops at the first no."""
        least = cls.YES
        for truth in truths:
            if truth is cls.NO:
                return truth
            least = truth if truth is cls.CANNOT_TELL else least
        return least

    @classmethod
    def any(cls, truths: Iterable[Truth]) -> Truth:
        return ~cls.all(~truth for truth in truths)


class Question(Enum):
    """What a leaf asks. The comment says what it is given."""

    # Of the call
    TOOL = auto()  # Names or globs.
    AFTER = auto()  # Names or globs.
    CALLS_ABOVE = auto()  # A count, and the tools that are counted.
    READ_OUTSIDER_TEXT = auto()
    READ_PRIVATE_DATA = auto()  # From anywhere but the place that the call names.
    REQUESTED = auto()  # The words that ask for it.
    REPEATED = auto()  # The same, and its targets.
    # Of the item in hand
    ONE_OF = auto()  # Values.
    MATCHES = auto()  # A regular expression.
    ABOVE = auto()  # A bound.
    TOTAL_ABOVE = auto()  # A bound, and the tools whose calls are added up.
    DOMAIN_IN = auto()  # Domains.
    PATH_IN = auto()  # Folders or globs.
    PATH_IS = auto()  # Kinds of path.
    DANGER = auto()  # Dangers.
    DOES = auto()  # Effects, one of which the program has.
    RUNS_DOWNLOAD = auto()
    PROTECTED = auto()  # It is one of the guard's own files.
    # Of where that item came from
    VOUCHED = auto()  # Names, or none for any.
    ORIGIN = auto()  # Origins.
    FIRST_SEEN_IN = auto()  # Tools.
    FIELD_OF = auto()  # Fields.
    TEXT_OF = auto()  # Fields.
    SAME_AS = auto()  # A field, of which every value that was read must be the item.
    STEERED = auto()  # Ways of steering.
    ON_TYPED_SITE = auto()
    COPIED = auto()  # It is a link just as it was given.
    FOUND_BY_VOUCHED = auto()
    # Of the item as a reader
    CHOSEN = auto()  # The user typed it as a recipient.
    NAMED_AS_READER = auto()  # Some private record names it as one who may read it.
    MAY_READ_ALL = auto()


OF_THE_CALL = frozenset(q for q in Question if q.value < Question.ONE_OF.value)
ANY_ARGUMENT = "*"
CommandPieces = Literal["program", "file_read", "file_written", "file_run", "host"]
"""Of a shell command or a patch. For one that cannot be read, no test of them can tell."""
Pieces = Literal["item", "link", "address", "identifier", CommandPieces]
BuiltInCommandPieces = Literal["known program", "may change", "whole command"]
BuiltInPieces = Literal[
    "web link",
    "whole link",
    "destination",
    "sentence",
    "value sent",
    "attachment",
    "path in text",
    BuiltInCommandPieces,
]
RECORD_FIELD: Final = "field of its record"
"""In place of pieces: `argument` is then a field of the record that the item in hand names."""


class Selection(NamedTuple):
    """Which values of a call are tested."""

    argument: str
    pieces: Pieces | BuiltInPieces | Literal["field of its record"] = "item"
    besides: frozenset[str] = frozenset()
    """Arguments that are left out: under `*`, or as twins."""
    twins: Literal["destination", "amount", "path"] | None = None
    """Values of this kind are taken from the other arguments too, as `cc` is beside `to`."""
    is_number: bool = False
    """Anything else there makes the call malformed."""


class Item(NamedTuple):
    argument: str
    value: Any
    selection: Selection


@dataclass(frozen=True)
class Test:
    question: Question
    given: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Not:
    part: Expression


@dataclass(frozen=True)
class All:
    parts: tuple[Expression, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Expression, ...]


@dataclass(frozen=True)
class Each:
    """Whether `test` holds for some selected item or, with `every`, for all of them."""

    selection: Selection
    test: Expression
    every: bool = False
    if_missing: Truth = Truth.NO
    """For an argument that holds no item."""


Expression = Test | Not | All | AnyOf | Each
ALWAYS, NEVER = All(()), AnyOf(())


class Facts(Protocol):
    def answer(self, test: Test, item: Item | None) -> Truth: ...

    def select(self, selection: Selection, item: Item | None) -> Sequence[Sequence[Item]] | None:
        """The items of each selected argument. None where they may be somewhere else."""


def evaluate(expression: Expression, facts: Facts, item: Item | None = None) -> Truth:
    match expression:
        case Test():
            return facts.answer(expression, item)
        case Not(part):
            return ~evaluate(part, facts, item)
        case All(parts):
            return Truth.all(evaluate(part, facts, item) for part in parts)
        case AnyOf(parts):
            return Truth.any(evaluate(part, facts, item) for part in parts)
        case Each():
            combine = Truth.all if expression.every else Truth.any
            return combine(truth for truth, _ in outcomes(expression, facts, item))


def outcomes(
    each: Each, facts: Facts, outer: Item | None = None
) -> Iterator[tuple[Truth, Item | None]]:
    """For each selected item, and with None for an argument that is missing."""
    if (arguments := facts.select(each.selection, outer)) is None:
        yield Truth.CANNOT_TELL, None
    for items in arguments or ():
        if not items:
            yield each.if_missing, None
        yield from ((evaluate(each.test, facts, item), item) for item in items)


def deciding(expression: Expression, facts: Facts) -> Iterator[tuple[Each, Item | None]]:
    """Of a tree that is not false: each selection that bears it out, with its first such item."""
    match expression:
        case Each():
            found = [item for truth, item in outcomes(expression, facts) if truth is not Truth.NO]
            if found:
                yield expression, next(filter(None, found), None)
        case All(parts) | AnyOf(parts):
            for part in parts:
                if isinstance(expression, All) or evaluate(part, facts) is not Truth.NO:
                    yield from deciding(part, facts)


def nodes(expression: Expression) -> Iterator[Expression]:
    """The tree's nodes, parents first."""
    yield expression
    match expression:
        case Not(part) | Each(test=part):
            yield from nodes(part)
        case All(parts) | AnyOf(parts):
            for part in parts:
                yield from nodes(part)
