"""A result's judgments as CSV."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path

from injectscope.core.records import Judgment
from injectscope.core.text import printable
from injectscope.runs.storage import replacing

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(path: Path, judgments: Iterable[Judgment]) -> None:
    # Every cell is quoted, or a spreadsheet that splits at semicolons could start a new one.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(Judgment._fields)
        writer.writerows(map(_as_text, judgment) for judgment in judgments)


def _as_text(cell: str) -> str:
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
