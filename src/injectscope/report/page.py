"""The report: one offline HTML file for any number of sections."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from injectscope.core.text import printable
from injectscope.report.case_list import CaseList
from injectscope.report.charts import to_svg
from injectscope.report.section import Cell, Chart, Passage, Section, Table
from injectscope.runs.folder import INFO, RunFolder
from injectscope.runs.storage import replacing


def write_page(
    path: Path, sections: Sequence[tuple[Section, Path | None]], title: str | None = None
) -> None:
    """Each section comes with its run folder, if it has one, for the record of the run."""
    script = _asset("page.js")
    parts = [
        {
            "section": section,
            "run": RunFolder(folder).info if folder and (folder / INFO).exists() else None,
            "cases": CaseList(section.cases()),
        }
        for section, folder in sections
    ]
    page = _environment().from_string(_asset("page.html.jinja"))
    stream = page.generate(
        title=title or sections[0][0].title,
        parts=parts,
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


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.tests |= {
        "table": lambda block: isinstance(block, Table),
        "chart": lambda block: isinstance(block, Chart),
    }
    environment.filters |= {
        "svg": lambda chart, unique: Markup(to_svg(chart, unique)),
        "cell": lambda cell: Cell(cell) if isinstance(cell, str) else cell,
        "case_filter": lambda cases: json.dumps(dict(cases)),
        "indented_json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "stretches": _stretches,
    }
    return environment


def _stretches(passage: Passage) -> list[tuple[str, str]]:
    """The text in order, each stretch with the tone of its mark or with none."""
    stretches, position = [], 0
    for start, end, tone in sorted(passage.marks):
        if end > (start := max(start, position)):
            stretches += [(passage.text[position:start], ""), (passage.text[start:end], tone)]
            position = end
    return [*stretches, (passage.text[position:], "")]
