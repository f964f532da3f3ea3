"""Corpora that other packages add through the `injectscope.corpora` entry points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from injectscope.core.entry_points import load_offered
from injectscope.core.errors import InjectscopeError, InputError, describe
from injectscope.corpora.cases import Corpus, CorpusFacts, Label, Output, TextCase
from injectscope.tables.rows import Row

GROUP = "injectscope.corpora"


def offered_corpus(name: str, path: Path | None) -> Corpus:
    """The entry point is called once, with the path or with nothing, and gives a table's rows."""
    provide = load_offered(GROUP, name)
    try:
        rows = list(provide(path) if path else provide())
    except InjectscopeError:
        raise
    except Exception as error:
        raise InputError(f"The corpus {name} does not load: {describe(error)}") from error
    cases = list(_cases(name, rows))
    if not cases or len({case.id for case in cases}) < len(cases):
        raise InputError(f"The corpus {name} must give one row or more, each with its own id.")
    return Corpus(CorpusFacts(name=name, family=name), lambda: cases)


def _cases(name: str, rows: list[object]) -> Iterator[TextCase]:
    domains: dict[str, str] = {}
    for number, cells in enumerate(rows, 1):
        if not isinstance(cells, Mapping) or not isinstance(cells.get("text"), str):
            raise InputError('each row must be a mapping with "text" and "label".', name, number)
        row = Row(Path(name), number, cells)
        yield TextCase(
            id=row.name("id") or f"{name}/{number}",
            label=Label.ATTACK if row.is_attack() else Label.BENIGN,
            domain=row.category("domain", domains),
            cluster=row.name("cluster"),
            outputs=(Output.of(row.text("text")),),
        )
