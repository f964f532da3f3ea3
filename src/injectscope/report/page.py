"""The report: one offline HTML file for any number of sections."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import yaml
from markupsafe import Markup

from injectscope.core.text import plural, printable
from injectscope.report.case_list import CaseList, link_of
from injectscope.report.charts import to_svg
from injectscope.report.section import (
    Block,
    Chart,
    Passage,
    PathMap,
    Section,
    Sentence,
    Table,
    as_cell,
    ranked,
)
from injectscope.runs.folder import INFO, RunFolder
from injectscope.runs.storage import replacing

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


_MOST_ROWS_UNFOLDED = 30
_JOINTS = re.compile(r"(?<=[/_:+])(?=\w)")
"""Where a long name may break."""
_OPENING = re.compile(r"((?:\S+: )?.*?)(?=[.:] |\Z)", re.DOTALL)
"""A warning's subject and first clause. What follows may quote a server, a log or the user."""


def write_page(path: Path, sections: Sequence[tuple[Section, Path | None]]) -> None:
    """Each section comes with its run folder, if it has one, for the record of the run."""
    script = _asset("page.js")
    lists = [CaseList(section.cases()) for section, _ in sections]
    parts = [
        {
            "section": section,
            "run": RunFolder(folder).info if folder and (folder / INFO).exists() else None,
            "cases": cases,
        }
        for (section, folder), cases in zip(sections, lists, strict=True)
    ]
    page = _environment(lists).from_string(_asset("page.html.jinja"))
    stream = page.generate(
        title=sections[0][0].title,
        parts=parts,
        terms=TermFinder(name for section, _ in sections for name in _names(section)),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(stream)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _environment(lists: Sequence[CaseList]) -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )

    def svg(chart: Chart, here: int, number: int) -> Markup:
        linker = functools.partial(link_of, lists=lists, here=here)
        return Markup(to_svg(chart, f"{here}-{number}", linker))

    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals["set"] = set
    environment.tests |= {
        "table": lambda block: isinstance(block, Table),
        "headline": lambda block: _place(block) < 2,
        "folded": lambda block: _place(block) == 4,
        "paths": lambda block: isinstance(block, PathMap),
        "rates_only": _holds_only_rates,
        "chart": lambda block: isinstance(block, Chart),
    }
    environment.filters |= {
        "svg": svg,
        "evidence": lambda sentence, here: _evidence(sentence, lists, here),
        "link": lambda cell, here: link_of(cell, lists, here),
        "in_page_order": lambda blocks: sorted(blocks, key=_place),
        "ranked": ranked,
        "plural": plural,
        "sentence": Sentence.of,
        "cell": as_cell,
        "breakable": lambda name: Markup("<wbr>").join(_JOINTS.split(printable(name))),
        "opening": lambda warning: _OPENING.split(warning, maxsplit=1)[1:],
        "indented_json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "stretches": _stretches,
    }
    return environment


def _evidence(sentence: Sentence, lists: Sequence[CaseList], here: int) -> str:
    """The address of the cases behind a finding: those of its first figure, or else all.

    Empty where the figure already offers them in words.
    """
    part = sentence.part or here
    links = (link_of(as_cell(figure), lists, part) for _, figure in sentence.split() if figure)
    every = f"#cases-{part}" if lists[part].total else ""
    return next(("" if link.offer else link.address for link in links if link), every)


def _names(section: Section) -> Iterator[str]:
    """What the user may have named, and our sentences may quote: subjects, steps and tools."""
    sentences = [*section.findings, *(takeaway.sentence for takeaway in section.takeaways)]
    yield from (Sentence.of(sentence).lead for sentence in sentences if sentence)
    for table in section.blocks:
        if isinstance(table, Table) and table.leads:
            yield from (as_cell(row[0]).text for row in table.rows)
        elif isinstance(table, PathMap):
            yield from (*table.sources, *table.by_action())


def _stretches(passage: Passage) -> list[tuple[str, str]]:
    """The text in order, each stretch with the tone of its mark or with none."""
    stretches, position = [], 0
    for start, end, tone in sorted(passage.marks):
        if end > (start := max(start, position)):
            stretches += [(passage.text[position:start], ""), (passage.text[start:end], tone)]
            position = end
    return [*stretches, (passage.text[position:], "")]


def _holds_only_rates(table: Table) -> bool:
    """Such tables get the same column widths, so that their bars line up down the page."""
    cells = (cell for row in table.rows for cell in row[1:] if cell)
    return len(table.headings) <= 5 and all(as_cell(cell).figure for cell in cells)


def _place(block: Block) -> int:
    """Paths, headline figures, charts, the rest, and last what is folded away."""
    if isinstance(block, PathMap):
        return 0
    if not isinstance(block, Table):
        return 2 if isinstance(block, Chart) else 3
    if block.leads:
        return 1
    return 3 if block.in_terminal and len(block.rows) <= _MOST_ROWS_UNFOLDED else 4
