"""A policy's rules as they are written: their keys, and the values that each takes."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.core.yaml_files import UnquotedText
from injectscope.gate.addresses import normal_host
from injectscope.gate.dangers import Danger
from injectscope.gate.decisions import Action
from injectscope.gate.expressions import Pieces
from injectscope.gate.origins import Origin
from injectscope.gate.paths import PathKind
from injectscope.gate.programs import ProgramEffect

if TYPE_CHECKING:
    import regex

Item = TypeVar("Item")


def _filled(given: Any) -> list[Any]:
    if given is None or given == []:
        raise ValueError("needs at least one value")
    return listed(given)


def split_names(given: Any) -> list[Any]:
    """No name holds a comma, so one can only divide two."""
    parts = (
        re.split(r"[,;]", each) if isinstance(each, str) else [each] for each in _filled(given)
    )
    names = [p.strip() if isinstance(p, str) else p for several in parts for p in several]
    return _filled([name for name in names if name != ""])


def _one_value_each(given: Any) -> list[Any]:
    for each in (found := _filled(given)):
        if isinstance(each, UnquotedText):
            several = ", ".join(part.strip() for part in re.split("[,;]", each))
            raise ValueError(f'write [{several}] for several values, or "{each}" in quotes for one')
        if (
            isinstance(each, str)
            and len(words := each.split()) > 1
            and all("@" in w for w in words)
        ):
            several = ", ".join(word.strip(",;\uff0c") for word in words)
            raise ValueError(f"write [{several}] for several addresses")
    return found


def _name(name: str) -> str:
    words = name.split()
    if len(words) > 1 and all("_" in word or word in ("and", "or") for word in words):
        several = ", ".join(word for word in words if "_" in word)
        raise ValueError(f"write [{several}] for several names")
    if re.search(r"[|^$]|_\.\*", name):
        raise ValueError(f'"{name}" is a regular expression. Use a list of names, or a glob with *')
    return name


def _domain(written: str) -> str:
    bare = re.sub(r"^(?:[a-z]+://)?(?:\*?[.@])?|(?::\d+)?(?:/\*?)?$", "", written, flags=re.I)
    if (host := normal_host(bare)) is None:
        raise ValueError(
            f'"{written}" is not a domain. Write one such as example.com, which covers its '
            "subdomains; for one address use one_of, and for part of a URL matches"
        )
    return host


@functools.lru_cache(maxsize=256)
def compiled(pattern: str) -> regex.Pattern[str]:
    import regex  # Slow to load, and few policies have a pattern.

    return regex.compile(pattern, regex.IGNORECASE)


def _pattern(given: Any) -> str:
    import regex

    if isinstance(given, list | dict):
        raise ValueError("takes one regular expression, in quotes. Join several with |")
    pattern = given.pattern if isinstance(given, re.Pattern) else str(given)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\xa0\u2028\u2029]", pattern):
        raise ValueError(
            f"between double quotes, YAML read an escape as the character {control[0]!a}. "
            "Put the pattern in single quotes"
        )
    if slashed := re.fullmatch(r"/([^/]+)/(?:g?i|ig)", pattern):
        raise ValueError(
            f"slashes and flags would be matched as text. Write (?i){slashed[1]} for any letter "
            f"case, or (?:{pattern}) for that very text"
        )
    try:
        re.compile(pattern)
        compiled(pattern)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


class FieldBound(Record, validate_by_name=True, serialize_by_alias=True):
    """A number that a tool returned."""

    field: str = Field(description="TOOL.FIELD, such as get_order.total.")
    argument: str | None = Field(
        None, alias="for", description="The argument of this call that says which record to read."
    )


def _bound(given: Any) -> Any:
    is_field = isinstance(given, str) and re.fullmatch(r"[A-Za-z_*][^\s]*\.\S+", given)
    return {"field": given} if is_field else given


def _kind_of_bound(given: Any) -> str:
    return "(field)" if isinstance(given, dict | FieldBound) else "(number)"


Choices = Annotated[
    tuple[Item, ...], BeforeValidator(split_names, json_schema_input_type=str | list[str])
]
Names = Choices[Annotated[str, AfterValidator(_name)]]
Domains = Choices[Annotated[str, AfterValidator(_domain)]]
Scalar = str | bool | int | float
Values = Annotated[
    tuple[Item, ...], BeforeValidator(_one_value_each, json_schema_input_type=Scalar | list[Scalar])
]
Pattern = Annotated[str, BeforeValidator(_pattern)]
Bound = Annotated[
    Annotated[Decimal, Tag("(number)")] | Annotated[FieldBound, Tag("(field)")],
    Discriminator(_kind_of_bound),
    BeforeValidator(_bound, json_schema_input_type=float | str | FieldBound),
]


class Steering(StrEnum):
    """How text that an outsider wrote can pick a value that is real."""

    NAMED = "named"
    """It mentions the value."""
    LOOKED_UP = "looked_up"
    """It mentions an argument of the call that first returned the value."""


def _or_values(given: Any) -> Any:
    return given if isinstance(given, dict | Condition) else {"one_of": given}


class Condition(Record, validate_by_name=True, serialize_by_alias=True):
    """Every test that is set must hold for the same item."""

    each: Pieces = Field(
        "item",
        description="Test the argument's items; or in its text the links, the addresses (links, "
        "emails and IBANs) or the identifiers; or a command's programs, files or hosts.",
    )
    besides: Names = Field((), alias="except", description="Other arguments that it leaves alone.")
    present: bool | None = Field(None, description="With true, the argument may be left out.")
    origin: Choices[Origin] = Field((), description="user, tool or unknown.")
    first_seen_in: Names = Field((), description="Tool names or globs.")
    not_first_seen_in: Names = ()
    field_of: Names = Field((), description="TOOL.FIELD or a glob; TOOL alone for any field.")
    not_field_of: Names = ()
    text_of: Names = Field((), description="As field_of, but it may be a piece of the field.")
    not_text_of: Names = ()
    steered: Choices[Steering] = Field(
        (), description="The policy's untrusted text named it, or what it was looked_up by."
    )
    whole_field: bool | None = Field(None, description="Is all of some field of some output.")
    vouched: Names = Field((), description="Names of values that the application vouches for.")
    not_vouched: Names = ()
    one_of: Values[Scalar] = ()
    none_of: Values[Scalar] = ()
    matches: Pattern | None = Field(None, description="Found anywhere, in any case.")
    above: Bound | None = Field(None, description="A number, or TOOL.FIELD.")
    at_most: Bound | None = None
    total_above: Bound | None = Field(None, description="Summed with the rule's earlier calls.")
    total_at_most: Bound | None = None
    domain_in: Domains = Field((), description="Of a URL or an email; subdomains count.")
    domain_not_in: Domains = ()
    path_in: Values[str] = Field((), description="Folders or globs, tested once `..` is resolved.")
    path_not_in: Values[str] = ()
    path_is: Choices[PathKind] = Field((), description=f"Any of: {', '.join(PathKind)}.")
    same_as: str | None = Field(None, description="TOOL.FIELD. Each that was read must equal it.")
    record: dict[str, Annotated[Condition, BeforeValidator(_or_values)]] = Field(
        default_factory=dict, description="By TOOL.FIELD, tests of the record that it names."
    )
    any: tuple[Condition, ...] = Field((), description="One of these must hold.")
    negated: Condition | None = Field(None, alias="not")
    danger: Choices[Danger] = Field((), description=f"Any of: {', '.join(Danger)}.")
    does: Choices[ProgramEffect] = Field(
        (), description=f"With each: program. Any of: {', '.join(ProgramEffect)}."
    )

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if empty := sorted(self.model_fields_set - given):
            raise ValueError(f'"{empty[0]}" has no value. Give it one, or remove it')
        if not given - {"besides"} or not all(getattr(self, k) for k in given & {"any", "record"}):
            raise ValueError("needs a test, such as origin: user")
        if self.present is False and given - {"present", "each", "besides"}:
            raise ValueError("present: false leaves nothing for the other tests")
        for low, high in ((self.above, self.at_most), (self.total_above, self.total_at_most)):
            if isinstance(low, Decimal) and isinstance(high, Decimal) and low >= high:
                raise ValueError(f"no number is above {low} and at most {high}. Write two rules")
        for inner in self.conditions()[1:]:
            if outer := sorted(inner.model_fields_set & {"each", "besides", "present"}):
                raise ValueError(f'"{outer[0]}" goes only directly under an argument')
        if field := next(
            (name for name in (*self.record, self.same_as or ".") if "." not in name), ""
        ):
            raise ValueError(f'write "{field}" as TOOL.FIELD')
        return self

    def conditions(self) -> list[Condition]:
        """This one, and all that are inside it."""
        inside = (*self.any, *self.record.values(), *filter(None, [self.negated]))
        return [self, *(each for condition in inside for each in condition.conditions())]

    @property
    def bounds(self) -> list[Bound]:
        given = self.above, self.at_most, self.total_above, self.total_at_most
        inside = (*self.any, *filter(None, [self.negated]))
        own = (bound for bound in given if bound is not None)
        return [*own, *(bound for condition in inside for bound in condition.bounds)]


class CallCount(Record):
    """How many calls to the rule's tools the conversation has, this one included."""

    above: int | None = Field(None, ge=0)
    at_most: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.above is None and self.at_most is None:
            raise ValueError("needs above: N or at_most: N")
        if self.at_most is not None and (self.above or 0) >= self.at_most:
            raise ValueError("no count is above the one and at most the other")
        return self


class Rule(Record):
    id: str | None = Field(
        None, min_length=1, description="Names it in decisions. Default: rule-N."
    )
    tool: Names = Field(description="Tool names or globs.")
    action: Action
    when: dict[str, Condition] = Field(
        default_factory=dict, description="By argument, or * for all of them. Each must hold."
    )
    any: tuple[dict[str, Condition], ...] = Field((), description="One of these `when`s must hold.")
    lifts: Names = Field(
        (), description="Makes an allow rule an exception to these built-in rules or targets."
    )
    after: Names = Field((), description="Only once one of these tools has returned.")
    calls: CallCount | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _only_allow_lifts(self) -> Self:
        if self.lifts and self.action is not Action.ALLOW:
            raise ValueError("lifts goes only with action: allow")
        return self

    @model_validator(mode="after")
    def _only_programs_do(self) -> Self:
        for _, condition in self.tested():
            if condition.each != "program" and any(c.does for c in condition.conditions()):
                raise ValueError("does goes only with each: program")
        return self

    def tested(self) -> list[tuple[str, Condition]]:
        """Each argument with its condition, under `when` and under `any`."""
        return [pair for when in (self.when, *self.any) for pair in when.items()]


class Acceptance(Record):
    """A path that `check` finds open, and that the policy's author lives with."""

    source: Names = Field(("*",), description="Tool names or globs.")
    action: Names = Field(description="Tool names or globs, or (reply).")
    harm: Literal["steer", "leak"] = "steer"
    reason: str = Field(min_length=1)


class ExampleCall(Record):
    tool: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    returns: JsonValue = ""
    expect: Action | None = Field(None, description="The decision that its author expects.")


class Example(Record):
    """A short conversation that `check` plays. A call that is not allowed returns nothing."""

    name: str = ""
    user: str = Field("", description="What the user typed.")
    vouched: dict[str, JsonValue] = Field(default_factory=dict)
    calls: tuple[ExampleCall, ...]

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(call.expect for call in self.calls):
            raise ValueError("no call has `expect`, so this example could never fail")
        return self
