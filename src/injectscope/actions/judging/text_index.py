"""Finding a value, or a near copy of it, among many texts without reading them all each time."""

from __future__ import annotations

import functools
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from injectscope.gate.canonical import fold
from injectscope.gate.values import (
    Span,
    ValueType,
    find,
    number,
    numbers_in,
    spellings_of,
    type_of,
)

SHORTEST_NEAR_COPY = 8
_WORD = re.compile(r"[^\W_]+")
_TOKEN = re.compile(rf"\w[\w@./:+-]{{{SHORTEST_NEAR_COPY - 3},}}\w")
"""Long enough to be one edit from a value of that length."""


class Copy(NamedTuple):
    text: int
    """A position among the texts."""
    spans: list[Span]


def among_first(count: int, copies: list[Copy]) -> list[Copy]:
    return copies[: bisect_left(copies, (count,))]


class TextIndex:
    """Each part is built when it is first needed, and each value is looked up once."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._copies: dict[str, list[Copy]] = {}

    def copies(self, value: Any) -> list[Copy]:
        """In any spelling, in the order of the texts."""
        if (known := self._copies.get(key := repr(value))) is None:
            found = (Copy(at, _found(value, self._texts[at])) for at in self._may_hold(value))
            known = self._copies[key] = [copy for copy in found if copy.spans]
        return known

    def near_tokens(self, wanted: str) -> list[str]:
        """The tokens that one added, dropped or changed character sets apart from `wanted`."""
        edits = set()
        for at in range(len(wanted) + 1):
            start, rest = wanted[:at], wanted[at + 1 :]
            edits.add(start + rest)
            if not (following := list(self._following(start))):
                break
            for character in following:
                edits |= {start + character + rest, start + character + wanted[at:]}
        return sorted(edit for edit in edits - {wanted} if edit in self._by_token)

    def token_copies(self, token: str) -> list[Copy]:
        return [Copy(at, _token_spans(token, self._texts[at])) for at in self._by_token[token]]

    def _may_hold(self, value: Any) -> Iterable[int]:
        """A copy ends where a word does, so the text holds each of its words whole."""
        kind, everywhere = type_of(value), range(len(self._texts))
        if kind is ValueType.AMOUNT:
            return self._by_amount.get(number(value), ())
        if kind is ValueType.IBAN:  # It may be grouped in any way.
            return everywhere
        found: set[int] = set()
        for spelling in spellings_of(str(value)):
            holders = [self._by_word.get(word, ()) for word in _WORD.findall(spelling)]
            fewest = min(holders, key=len, default=None)
            found.update(everywhere if fewest is None else fewest)
        return sorted(found)

    def _following(self, start: str) -> Iterator[str]:
        """The characters that come after `start` in the tokens that begin with it."""
        tokens, character = self._sorted_tokens, "\0"
        while (at := bisect_left(tokens, start + chr(ord(character) + 1))) < len(tokens):
            if not tokens[at].startswith(start):
                return
            yield (character := tokens[at][len(start)])

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        return _holders(_WORD.findall(_fold(text).text) for text in self._texts)

    @cached_property
    def _by_token(self) -> dict[str, list[int]]:
        return _holders(_TOKEN.findall(_fold(text).text) for text in self._texts)

    @cached_property
    def _by_amount(self) -> dict[Any, list[int]]:
        found = (numbers_in(_fold(text).text, money_only=True) for text in self._texts)
        return _holders((amount for amount, _ in amounts) for amounts in found)

    @cached_property
    def _sorted_tokens(self) -> list[str]:
        return sorted(self._by_token)


def _holders(keys_of_each: Iterable[Iterable[Any]]) -> dict[Any, list[int]]:
    holders = defaultdict(list)
    for position, keys in enumerate(keys_of_each):
        for key in set(keys):
            holders[key].append(position)
    return holders


_fold = functools.lru_cache(maxsize=4096)(fold)


@functools.lru_cache(maxsize=16384, typed=True)
def _found(value: Any, text: str) -> list[Span]:
    return find(value, _fold(text), money_only=True)


@functools.lru_cache(maxsize=16384)
def _token_spans(token: str, text: str) -> list[Span]:
    folded = _fold(text)
    return [folded.original_span(*t.span()) for t in _TOKEN.finditer(folded.text) if t[0] == token]
