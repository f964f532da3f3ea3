"""The terms that the report explains where it uses them. The manual's glossary lists the same."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import NamedTuple

import yaml

_QUOTED = r'"[^"]*"|`[^`]*`'


class Term(NamedTuple):
    name: str
    means: str
    also: tuple[str, ...]
    """Its other spellings, apart from a plural in -s."""

    @property
    def anchor(self) -> str:
        return "term-" + self.name.lower().replace(" ", "-")


@functools.cache
def terms() -> tuple[Term, ...]:
    entries = yaml.safe_load((files(__package__) / "assets/terms.yaml").read_text("utf-8"))
    found = (Term(name, e["means"], tuple(e.get("also", ()))) for name, e in entries.items())
    return tuple(sorted(found, key=lambda term: term.name.lower()))


class TermFinder:
    """Finds terms in our own sentences, and remembers which it found.

    A user's words in such a sentence are passed over: the given `names`, whatever is in quotes, and
    a word that is part of a file's name, an identifier or a flag.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.used: set[Term] = set()
        self._terms = {
            written: term
            for term in terms()
            for spelling in (term.name, f"{term.name}s", *term.also)
            for written in (spelling, spelling[0].upper() + spelling[1:])
        }
        theirs = "|".join([_QUOTED, *_longest_first(filter(None, names))])
        ours = "|".join(_longest_first(self._terms)).replace(r"\ ", r"\s")
        self._pattern = re.compile(
            rf"(?<!\w)(?:{theirs})(?!\w)|(?<![\w/\\:.@+=-])({ours})(?![\w/\\@+=(-]|[.:]\S)"
        )

    def split(self, text: str, seen: set[Term]) -> Iterator[tuple[str, Term | None]]:
        """The text in order. A term is marked once, so `seen` gains those that are."""
        position = 0
        for found in self._pattern.finditer(text):
            term = found[1] and self._terms[" ".join(found[1].split())]
            if term and term not in seen:
                seen.add(term)
                self.used.add(term)
                yield from ((text[position : found.start()], None), (found[1], term))
                position = found.end()
        yield text[position:], None


def _longest_first(words: Iterable[str]) -> list[str]:
    return [re.escape(word) for word in sorted(set(words), key=len, reverse=True)]
