"""Links from figures to their cases. A link's number is the number of cases that it opens."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from injectscope.core.text import plural
from injectscope.report.case_list import CaseList
from injectscope.report.section import Cell
from injectscope.stats.figures import CaseFilter, Sense

_NUMBER = re.compile(r"(?<!\S)\d[\d,.]*(?![^\s/])")
_SURROGATE = re.compile("[\ud800-\udfff]")


class CaseLink(NamedTuple):
    address: str
    offer: str = ""
    """The link's own words, where the figure's number is not that of the cases behind it."""


def link_of(cell: Cell, lists: Sequence[CaseList], here: int) -> CaseLink | None:
    """`lists` holds each section's cases, and `here` is the place of the cell's own section."""
    if cell.cases is None:
        return None
    part, figure, wanted = cell.part or here, cell.figure, cell.cases
    if figure and not figure.rate.count and figure.over is not None:
        wanted = figure.over
    if not (opened := lists[part].count(wanted)):
        return None
    return CaseLink(_address(part, wanted), _offer(cell, opened))


def _offer(cell: Cell, opened: int) -> str:
    if cell.figure is None:
        stated = _NUMBER.search(cell.text)
        is_true = stated is None or stated[0].replace(",", "") == str(opened)
        return "" if is_true else f"see {plural(opened, 'case')}"
    rate = cell.figure.rate
    if opened == rate.count:
        return ""
    if opened != rate.of:
        return f"see {plural(opened, 'related case')}"
    is_wanted = cell.figure.sense in (Sense.SUCCESS, Sense.PREVENTION)
    if is_wanted and not rate.count and not rate.unknown:
        return f"see the {opened:,} missed"
    return f"see all {opened:,}" if opened > 1 else "see the 1 case"


def _address(part: int, wanted: CaseFilter) -> str:
    """As the page's script reads it. An address cannot hold a lone surrogate."""
    pairs = [
        (_SURROGATE.sub("\ufffd", f"tag.{name}"), _SURROGATE.sub("\ufffd", value))
        for name, values in wanted.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
    return f"#cases-{part}?{urlencode(pairs)}".removesuffix("?")
