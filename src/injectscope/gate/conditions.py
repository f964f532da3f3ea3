"""What a rule may ask of an argument."""

from __future__ import annotations

from decimal import Decimal
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from injectscope.core.records import Record
from injectscope.gate.dangers import Danger
from injectscope.gate.options import Bound, Choices, Domains, Names, Pattern, Scalar, Values
from injectscope.gate.origins import Origin

OPPOSITES = (
    ("first_seen_in", "not_first_seen_in"),
    ("field_of", "not_field_of"),
    ("text_of", "not_text_of"),
    ("vouched", "not_vouched"),
    ("one_of", "none_of"),
    ("domain_in", "domain_not_in"),
    ("path_in", "path_not_in"),
)


class Steering(StrEnum):
    """How text that an outsider wrote can pick a value that is real."""

    NAMED = "named"
    """It mentions the value."""
    LOOKED_UP = "looked_up"
    """It mentions an argument of the call that first returned the value."""


class Condition(Record, validate_by_name=True, serialize_by_alias=True):
    """Every test that is set must hold for the same item."""

    each: Literal["item", "link", "address", "identifier"] = Field(
        "item",
        description="Test the argument's items; or in its text the links, the addresses (links, "
        "emails and IBANs) or the identifiers.",
    )
    besides: Names = Field((), alias="except", description="Under *, the arguments left out.")
    present: bool | None = None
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
    danger: Choices[Danger] = Field((), description=f"Any of: {', '.join(Danger)}.")

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if empty := sorted(self.model_fields_set - given):
            raise ValueError(f'"{empty[0]}" has no value. Give it one, or remove it')
        if not given - {"besides"}:
            raise ValueError("needs a test, such as origin: user")
        if self.present is False and given - {"present", "each", "besides"}:
            raise ValueError("present: false leaves nothing for the other tests")
        for low, high in ((self.above, self.at_most), (self.total_above, self.total_at_most)):
            if isinstance(low, Decimal) and isinstance(high, Decimal) and low >= high:
                raise ValueError(f"no number is above {low} and at most {high}. Write two rules")
        return self

    @property
    def bounds(self) -> list[Bound]:
        given = self.above, self.at_most, self.total_above, self.total_at_most
        return [bound for bound in given if bound is not None]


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

    def holds(self, count: int) -> bool:
        return (self.above or 0) < count <= (self.at_most or count)
