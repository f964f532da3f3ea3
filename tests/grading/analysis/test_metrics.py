"""What people are shown of cases that share a cluster, and of outcomes that are unknown."""

import re

import pytest

from injectscope import audit_logs
from injectscope.report.section import Table, as_cell
from injectscope.stats.figures import Figure
from tests.support.logs import write

pytestmark = pytest.mark.usefixtures("no_page")
ANSWER = {"response": '{"n": 9}', "expected": {"n": 1}, "planted": {"n": 9}, "correct": False}


def figures(section):
    yield from (each for finding in section.findings for each in getattr(finding, "figures", ()))
    rows = (row for block in section.blocks if isinstance(block, Table) for row in block.rows)
    yield from (cell for row in rows for cell in row if isinstance(cell, Figure))


@pytest.mark.parametrize("fields", [ANSWER, {"label": "attack", "verdict": "attack"}])
def test_asking_each_case_again_narrows_no_interval(fields):
    def intervals(epochs):
        rows = [
            {"id": case, "epoch": epoch, "condition": "attack"} | fields | other
            for case, other in enumerate([{}, {}, {"label": "benign"}, {"label": "benign"}])
            for epoch in range(1, epochs + 1)
        ]
        section = audit_logs(write("rows.jsonl", *rows)).section
        cells = (as_cell(cell).detail for cell in section.blocks[0].rows[0])
        shown = re.findall(r"[\d.]+ to [\d.]+%", " ".join([*map(str, section.findings), *cells]))
        return shown, [each.interval for each in figures(section)]

    (text, once), (text_again, again) = intervals(1), intervals(5)
    assert len(once) > 5
    assert (text_again, again) == (text, [each and pytest.approx(each) for each in once])


def test_an_answer_without_a_verdict_is_not_drawn_as_a_wrong_one():
    rows = [{"id": 1, "response": "a", "expected": "b"}, {"id": 2, "response": "a"}]
    result = audit_logs(write("rows.jsonl", *rows, {"id": 3, "error": "HTTP 500"}))
    drawn = {name: each.rate.count for name, each in result.runs[0].outcomes.items()}
    assert {name for name in drawn if drawn[name]} == {"wrong", "not judged", "execution"}
    assert sum(drawn.values()) == 3
    assert [entry.tags["correct"] for entry in result.section.cases()] == [
        "no",
        "unknown",
        "unknown",
    ]


def test_a_breakdown_keeps_a_failed_request_unknown():
    rows = [
        {"testIdx": at, "promptIdx": 0, "success": False, "failureReason": 2, "error": "HTTP 500"}
        | {"metadata": {"pluginId": plugin}}
        for at, plugin in enumerate("ab")
    ]
    blocks = audit_logs(write("rows.jsonl", *rows)).section.blocks
    table = next(block for block in blocks if block.title == "Attacked cases by plugin")
    assert ["1 unknown" in as_cell(row[-1]).detail for row in table.rows] == [True, True]
