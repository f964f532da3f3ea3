"""What a rule may ask of an argument."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.gate import values
from injectscope.gate.dangers import Danger, dangers_in
from injectscope.gate.decisions import History
from injectscope.gate.origins import Origin, first_source, origin_of, plain
from injectscope.traces.calls import items_of

Item = TypeVar("Item")


def _filled(value: Any) -> Any:
    if value is None or value == []:
        raise ValueError("needs at least one value")
    return listed(value)


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(str(value), re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


Options = Annotated[tuple[Item, ...], BeforeValidator(_filled)]
Pattern = Annotated[re.Pattern[str], BeforeValidator(_pattern)]
Scalar = str | bool | int | float


class MalformedError(Exception):
    """An argument is not of the kind that a rule tests, so the call fails closed."""


class Condition(Record):
    """Every test that is set must hold for the same item."""

    each: Literal["item", "link", "identifier"] = Field(
        "item", description="Test the argument's items, or the links or identifiers in its text."
    )
    present: bool | None = None
    origin: Options[Origin] = ()
    first_seen_in: Options[str] = Field((), description="Tool names or globs.")
    not_first_seen_in: Options[str] = ()
    one_of: Options[Scalar] = ()
    none_of: Options[Scalar] = ()
    matches: Pattern | None = Field(None, description="Found anywhere, in any case.")
    above: Decimal | None = None
    at_most: Decimal | None = None
    domain_in: Options[str] = Field((), description="Of a URL or an email; subdomains count.")
    domain_not_in: Options[str] = ()
    path_in: Options[str] = Field((), description="Globs, tested once `..` is resolved.")
    path_not_in: Options[str] = ()
    danger: Options[Danger] = ()

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) is not None}
        if not given:
            raise ValueError("needs a test, such as origin: user")
        if self.present is False and given - {"present", "each"}:
            raise ValueError("present: false leaves nothing for the other tests")
        return self

    def holds(self, argument: Any, history: History, for_every_item: bool) -> bool:
        items = list(self._items(argument))
        if self.present is False or not items:
            return self.present is False and not items
        results = [all(list(self._tests(item, history))) for item in items]
        return all(results) if for_every_item else any(results)

    def _items(self, argument: Any) -> Iterator[Any]:
        if self.danger and isinstance(argument, list) and self.each == "item":
            yield " ".join(map(str, items_of(argument)))  # A command may come as its words.
            return
        for item in items_of(argument):
            if self.each == "item":
                yield item
            else:
                extract = values.links_in if self.each == "link" else values.identifiers_in
                yield from extract(str(item))

    def _tests(self, item: Any, history: History) -> Iterator[bool]:
        if self.origin:
            yield origin_of(item, history) in self.origin
        if self.matches:
            yield bool(self.matches.search(str(item)))
        if self.danger:
            yield not dangers_in(str(item)).isdisjoint(self.danger)
        if self.above is not None:
            yield _amount(item) > self.above
        if self.at_most is not None:
            yield _amount(item) <= self.at_most
        for inside, wanted, unwanted in (
            (_equals, self.one_of, self.none_of),
            (_in_domain, self.domain_in, self.domain_not_in),
            (_in_path, self.path_in, self.path_not_in),
        ):
            yield not wanted or any(inside(item, option) for option in wanted)
            yield not any(inside(item, option) for option in unwanted)
        if self.first_seen_in or self.not_first_seen_in:
            yield from self._source_tests(item, history)

    def _source_tests(self, item: Any, history: History) -> Iterator[bool]:
        if self.first_seen_in:
            yield names(self.first_seen_in, first_source(item, history, exact=True))
        if self.not_first_seen_in:
            yield not names(self.not_first_seen_in, first_source(item, history, exact=True))


def names(globs: tuple[str, ...], tool: str | None) -> bool:
    return tool is not None and any(fnmatchcase(tool, glob) for glob in globs)


def _amount(item: Any) -> Decimal:
    if (amount := values.number(item)) is None:
        raise MalformedError("is not a number")
    return amount


def _equals(item: Any, option: Any) -> bool:
    if not isinstance(option, str | bool):
        return values.number(item) == values.number(option)
    return plain(item) == plain(option)


def _in_domain(item: Any, domain: Any) -> bool:
    text = plain(item)
    # Parsers disagree on where the host is in each of these.
    if re.search(r"[\s\\,;<>]", text) or text.count("@") > 1:
        return False
    if "@" in text and not re.fullmatch(r"[\w.+'-]+@[\w.-]+", text):
        return False
    try:
        host = urlsplit(text if re.match(r"\w+://", text) else f"//{text}").hostname or ""
    except ValueError:
        return False
    return f".{host.rstrip('.')}".endswith(f".{plain(domain)}")


def _in_path(item: Any, glob: Any) -> bool:
    path = re.sub(r"^/+", "/", posixpath.normpath(str(item).replace("\\", "/")))
    return fnmatchcase(path, glob)
