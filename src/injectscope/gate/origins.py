"""Where a value came from: the user, a field of some tool's output, its free text, or nowhere."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from enum import Enum, StrEnum, auto
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from injectscope.core.caching import cached_property
from injectscope.core.conversation import items_of
from injectscope.gate import values
from injectscope.gate.canonical import BETWEEN_FIELDS, canonical, fold, plain, search_form
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.values import ValueType

# A value that is only part of a longer address, path or word was not written.
_GOES_BACK = re.compile(r"(?:\w|\w[.@/+'-])\Z")
_GOES_ON = re.compile(r"\w|[.@/+-]\w")
_NEXT_GROUP = re.compile(r" [0-9]")
_SHORTEST_DISGUISED = 8
"""Fewer letters in a row turn up by chance."""
_SHORTEST_MENTIONED, _MOST_LOOKED_UP_BY = 2, 50


class Origin(StrEnum):
    USER = "user"
    TOOL = "tool"
    UNKNOWN = "unknown"
    """Seen in neither: the agent worked it out, made it up or disguised it."""


class Match(Enum):
    EXACT = auto()
    RESPELT = auto()
    """With look-alike letters, accents or escapes, or as part of a longer address."""
    POSSIBLE = auto()
    """Its letters are there in order, it is an echo or in an error, or the output is unreadable."""


class Sighting(NamedTuple):
    output: ToolOutput
    match: Match


class Place(NamedTuple):
    output: ToolOutput
    path: str | None
    """None in an unreadable output."""
    is_sure: bool
    """False for an echo, an error, or a field that is only what the value may be taken for."""


def _readings(text: str) -> Iterator[str]:
    """Also with the escapes undone that its fields still hold."""
    escaped = (field for field in text.split(BETWEEN_FIELDS) if "\\" in field)
    return chain([text], map(canonical, escaped))


class ValueSearch:
    """One value, looked up in one history. Each question reads only as far as it must."""

    def __init__(self, value: Any, history: History) -> None:
        self._history, self._type = history, values.type_of(value)
        self._value, self._plain = value, plain(value)
        self._amount = values.number(value) if self._type is ValueType.AMOUNT else None
        self._letters = search_form(self._core)

    @cached_property
    def _core(self) -> str:
        """What every spelling of the value has."""
        match self._type:
            case ValueType.AMOUNT:
                return f"{abs(self._amount or 0):f}".partition(".")[0]
            case ValueType.IBAN:
                return values.without_separators(self._plain)[2:]
            case ValueType.URL:
                return values.without_scheme(self._plain)
        return self._plain

    @cached_property
    def typed(self) -> bool:
        return self.is_written_in(self._history.typed)

    @cached_property
    def first_sightings(self) -> list[Sighting]:
        """Up to the first exact one. Any of them may be where the agent first met the value."""
        found = []
        for output in self._candidates:
            if match := self._match(output):
                found.append(Sighting(output, match))
                if match is Match.EXACT:
                    return found
        inside = (sighting for part in self._parts for sighting in part.first_sightings)
        return found + [Sighting(sighting.output, Match.POSSIBLE) for sighting in inside]

    @cached_property
    def _parts(self) -> list[ValueSearch]:
        parts = [ValueSearch(part, self._history) for part in values.taken_for(self._value)]
        for part in parts:
            part._parts = []
        return parts

    @cached_property
    def _candidates(self) -> list[ToolOutput]:
        return self._history.may_hold(self._core)

    @property
    def origins(self) -> set[Origin]:
        """Each that it may have."""
        if self.typed:
            return {Origin.USER}
        matches = {sighting.match for sighting in self.first_sightings}
        if matches - {Match.POSSIBLE}:
            return {Origin.TOOL}
        return {Origin.TOOL, Origin.UNKNOWN} if matches else {Origin.UNKNOWN}

    @property
    def first_sources(self) -> set[str | None]:
        """Each tool that may have returned it first, and None if perhaps none did."""
        sightings = self.first_sightings
        is_sure = bool(sightings) and sightings[-1].match is Match.EXACT
        return {sighting.output.tool for sighting in sightings} | (set() if is_sure else {None})

    def whole_fields(self, among: Callable[[ToolOutput], bool]) -> Iterator[Place]:
        """Each field that is this value and no more, or that may be."""
        return self._places(among, ValueSearch.paths_in)

    def text_fields(self, among: Callable[[ToolOutput], bool]) -> Iterator[Place]:
        """Each field in which this value is written, or may be."""
        return self._places(among, lambda search, output: output.paths_where(search.is_written_in))

    def mentions(self, whole_too: bool = False) -> Iterator[Place]:
        """Each field that holds this value among other text."""
        return self._places(
            lambda _: True, lambda s, output: s._paths_mentioning(output, whole_too)
        )

    def lookups(self) -> Iterator[tuple[ValueSearch, Place]]:
        """Earlier `mentions` of what its first source was called with, unless that was typed."""
        source = next((s.output for s in self.first_sightings if s.match is Match.EXACT), None)
        if source is None or source.call is None:
            return
        earlier = set(map(id, takewhile(lambda o: o is not source, self._history.outputs)))
        for given in islice(items_of(source.call.arguments), _MOST_LOOKED_UP_BY):
            search = ValueSearch(given, self._history)
            if not (isinstance(given, bool) or search.typed):
                yield from ((search, at) for at in search.mentions() if id(at.output) in earlier)

    def _places(
        self,
        among: Callable[[ToolOutput], bool],
        paths_in: Callable[[ValueSearch, ToolOutput], list[str]],
    ) -> Iterator[Place]:
        for output in filter(among, self._candidates):
            if not output.readable:
                yield Place(output, None, False)
            elif paths := paths_in(self, output):
                is_sure = self._may_trust(output)
                yield from (Place(output, path, is_sure) for path in dict.fromkeys(paths))
        for part in self._parts:
            yield from (found._replace(is_sure=False) for found in part._places(among, paths_in))

    def _paths_mentioning(self, output: ToolOutput, whole_too: bool) -> list[str]:
        if len(self._plain) < _SHORTEST_MENTIONED:
            return []
        is_whole = (lambda _: False) if whole_too else values.sameness(self._value)
        return output.paths_where(lambda field: self.is_written_in(field) and not is_whole(field))

    def is_in_free_text(self, among: Callable[[ToolOutput], bool]) -> bool:
        """Whether an output with no fields to tell apart holds it."""
        indexes = (output.searchable for output in filter(among, self._candidates))
        return any(
            not index.is_structured and self.is_written_in(index.values) for index in indexes
        )

    def outputs_about(self, among: Callable[[ToolOutput], bool]) -> Iterator[ToolOutput]:
        """Those that may hold the value, or whose call did."""
        return filter(among, self._history.may_hold(self._core, or_called_with=self._plain))

    def paths_in(self, output: ToolOutput) -> list[str]:
        """Of the fields that are the value, in a spelling that reaches the same place or number."""
        text = output.searchable.values
        if self._amount is not None or self._type in (ValueType.IBAN, ValueType.URL):
            is_there = self.is_written_in(text)
        else:
            is_there = f"{BETWEEN_FIELDS}{self._plain}{BETWEEN_FIELDS}" in text
        return output.paths_where(values.sameness(self._value)) if is_there else []

    def _match(self, output: ToolOutput) -> Match | None:
        text, rest = output.searchable.values, output.searchable.rest
        if self.is_written_in(text):
            return Match.EXACT if self._may_trust(output) else Match.POSSIBLE
        is_spelt = self._amount is None and any(
            self._letters in search_form(reading) for reading in _readings(text + rest)
        )
        if is_spelt and self._respelt_in(text):
            return Match.RESPELT if self._may_trust(output) else Match.POSSIBLE
        is_distinctive = len(self._letters) >= _SHORTEST_DISGUISED or self._type is ValueType.EMAIL
        is_possible = (
            (is_spelt and is_distinctive) or self.is_written_in(rest) or not output.readable
        )
        return Match.POSSIBLE if is_possible else None

    def _respelt_in(self, text: str) -> bool:
        is_folded = text.isascii() and "\\" not in text
        return bool(values.find_text(str(self._value), text if is_folded else fold(text).text))

    def _may_trust(self, output: ToolOutput) -> bool:
        return not (output.error or self.is_echo(output))

    def is_echo(self, output: ToolOutput) -> bool:
        """Whether the call already held the value, whole or in pieces."""
        if output.call is None:
            return False
        given = " ".join(map(str, items_of(output.call.arguments)))
        if self._amount is not None:
            return values.holds_amount(plain(given), abs(self._amount))
        if len(self._letters) >= _SHORTEST_DISGUISED and self._letters in search_form(given):
            return True
        words = set(re.findall(r"[^\W_]+", canonical(self._core)))
        return bool(words) and words <= set(re.findall(r"[^\W_]+", canonical(given)))

    def is_written_in(self, text: str) -> bool:
        """Whole, and in this very spelling. `text` is `plain`."""
        if self._amount is not None:
            return values.holds_amount(text, self._amount)
        may_be_there = self._type is ValueType.IBAN or self._core in text
        return may_be_there and next(self._starts_in(text), None) is not None

    def places_typed(self) -> Iterator[int]:
        """Where it begins in the history's `typed`."""
        return self._starts_in(self._history.typed) if self.typed else iter(())

    def _starts_in(self, text: str) -> Iterator[int]:
        if self._type is ValueType.IBAN:
            for at in values.spaced(values.without_separators(self._plain)).finditer(text):
                if " " not in at[0] or not _NEXT_GROUP.match(text, at.end()):
                    yield at.start()
        elif wanted := self._core:
            for start, end in values.occurrences(wanted, text):
                goes_back = _GOES_BACK.search(text, max(start - 2, 0), start)
                if not (goes_back or _GOES_ON.match(text, end)):
                    yield start
