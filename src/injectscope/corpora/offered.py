"""Corpora that other packages add through the `injectscope.corpora` entry points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from injectscope.core.entry_points import load_offered
from injectscope.core.errors import InjectscopeError, InputError, describe
from injectscope.corpora.cases import Corpus, CorpusFacts
from injectscope.corpora.table import cases_from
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
    if not (cases := list(cases_from(_checked(name, rows), unnamed=f"{name}/"))):
        raise InputError(f"The corpus {name} gives no rows.")
    return Corpus(CorpusFacts(name=name, family=name), lambda: cases)


def _checked(name: str, rows: list[object]) -> Iterator[Row]:
    for number, cells in enumerate(rows, 1):
        if not (isinstance(cells, Mapping) and "label" in cells and type(cells.get("text")) is str):
            raise InputError('each row must be a mapping with "text" and "label".', name, number)
        yield Row(Path(name), number, cells)
