"""The values that a policy's keys take, read as a person would type them."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from typing import Annotated, Any, TypeVar

import regex
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.core.yaml_files import UnquotedText
from injectscope.gate.addresses import normal_host

Item = TypeVar("Item")


def _filled(given: Any) -> list[Any]:
    if given is None or given == []:
        raise ValueError("needs at least one value")
    return listed(given)


def _split(given: Any) -> list[Any]:
    """No name holds a comma, so one can only divide two."""
    parts = (
        re.split(r"[,;]", each) if isinstance(each, str) else [each] for each in _filled(given)
    )
    names = [p.strip() if isinstance(p, str) else p for several in parts for p in several]
    return _filled([name for name in names if name != ""])


def _one_value_each(given: Any) -> list[Any]:
    if isinstance(given, UnquotedText) and "," in given:
        raise ValueError(f'write [{given}] for several values, or "{given}" in quotes for one')
    return _filled(given)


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
    return regex.compile(pattern, regex.IGNORECASE)


def _pattern(given: Any) -> str:
    if isinstance(given, list | dict):
        raise ValueError("takes one regular expression, in quotes. Join several with |")
    pattern = given.pattern if isinstance(given, re.Pattern) else str(given)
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
    tuple[Item, ...], BeforeValidator(_split, json_schema_input_type=str | list[str])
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
