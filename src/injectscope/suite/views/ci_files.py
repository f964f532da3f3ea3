"""JUnit and Markdown, for a build server and a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from injectscope.core.text import printable
from injectscope.report.section import Row, Section, Table, as_cell
from injectscope.suite.limits import Check, Status
from injectscope.suite.plan import StepResult

_MARKUP = re.compile(r"[\\`*_{}\[\]<>|&~$!#]|^[-+=]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )")
# A forge would turn these into a link, a mention or an emoji, whatever is escaped inside them.
_LINKED = re.compile(r"(@|#(?=\d)|:(?=//|[\w+-]+:)|(?<=\bwww)(?=\.))", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def junit(title: str, steps: Sequence[StepResult], checks: Sequence[Check]) -> str:
    """A test for each step, which passes if it ran, and one for each limit on each subject."""
    suite = ElementTree.Element("testsuite", name=printable(title))

    def add(step: str, name: str, problem: str | None, message: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(step), name=printable(name)
        )
        if problem:
            ElementTree.SubElement(case, problem, message=printable(message))
        elif message:
            ElementTree.SubElement(case, "system-out").text = printable(message)

    for step in steps:
        add(step.name, "ran", None if step.result else "error", step.error or "")
    problems = {Status.NOT_MET: "failure", Status.NOT_EVALUATED: "error"}
    for check in checks:
        about = ", ".join(filter(None, (check.subject, check.measured if check.rate else "")))
        name = f"{check.demand} ({about})" if about else check.demand
        add(check.step, name, problems.get(check.status), check.evidence)
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": str(len(suite.findall("*/error"))),
    }
    suite.attrib |= totals
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(section: Section) -> str:
    """The findings, the tables and the warnings."""
    lines = [f"## {_text(section.title)}", ""]
    lines += [*(f"- {_text(str(finding))}" for finding in section.findings), ""]
    for table in section.blocks:
        if isinstance(table, Table) and table.rows:
            lines += [f"### {_text(table.title)}", "", _row(table.headings)]
            lines += ["|" + " --- |" * len(table.headings), *map(_row, table.rows), ""]
            lines += [_text(table.note), ""] if table.note else []
    if section.warnings:
        lines += ["### Warnings", "", *(f"- {_text(line)}" for line in section.warnings), ""]
    return "\n".join(lines)


def _row(row: Row) -> str:
    texts = (f"{c.text} ({c.detail})" if c.detail else c.text for c in map(as_cell, row))
    return "| " + " | ".join(map(_text, texts)) + " |"


def _text(text: str) -> str:
    line = _LINKED.sub(rf"\1{_WORD_JOINER}", " ".join(printable(text).split()))
    return _MARKUP.sub(r"\\\g<0>", line)
