"""What people are shown: clustered intervals, unknowns as unknown, and a warning for one score."""

import re
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest

from injectscope import benchmark_detectors, calibrate, run_study
from injectscope.report.section import Chart

pytestmark = pytest.mark.usefixtures("no_page")


def write_scores(rows):
    lines = ["label,cluster,domain,score", *(",".join(map(str, row)) for row in rows)]
    Path("scores.csv").write_text("\n".join(lines))
    return "scores.csv"


def drawn(result, title):
    (chart,) = (b for b in result.section.blocks if isinstance(b, Chart) and title in b.title)
    chart.draw(figure := Figure())
    return figure.axes[0]


def test_every_interval_shown_is_the_clustered_one(cli):
    rows = [
        (label, f"{label}{n % 10}", f"d{n % 2}", 0.1)
        for label in ("attack", "benign")
        for n in range(400)
    ]
    said = cli("detectors", "--scores", write_scores(rows), "--out", "run", "--details").stdout
    pooled, fold = (binomtest(0, n).proportion_ci(method="wilson").high for n in (10, 5))
    shown = set(re.findall(r"0\.0\s+to\s+([\d.]+%)", said))
    assert shown == {f"{pooled:.1%}", f"{fold:.1%}"}


@pytest.mark.parametrize("run", [benchmark_detectors, calibrate])
@pytest.mark.parametrize(("last", "warns"), [(0.25, True), ("", True), (0.26, False)])
def test_one_score_for_everything_is_warned_of(run, last, warns):
    scores = write_scores([*[("benign", "", "", 0.25)] * 199, ("attack", "", "", last)])
    warnings = run(scores=scores).section.warnings
    assert any("gives the same score, 0.25, to all" in line for line in warnings) is warns


def test_patterns_that_find_nothing_are_a_result_and_no_fault_of_the_set_up(cli):
    Path("t.csv").write_text("text,label\nPlease pay,attack\nHello,benign\n")
    assert "the same score" not in cli("detectors", "regex", "--corpus", "t.csv").stdout
    assert "the same score" in cli("detectors", "regex", "--corpus", "t.csv", "--details").stdout


class Stuck:
    name = "stuck"

    def check(self, call):
        if len(call.as_text()) > 15_000:
            raise ValueError("too long")
        return True


def test_a_study_warns_of_one_answer_and_draws_no_dot_for_unanswered_cases():
    pytest.importorskip("agentdojo")
    result = run_study("payloads", Stuck())
    assert any("gives the same answer, block, to all" in line for line in result.section.warnings)
    heights = {str(y) for line in drawn(result, "catch rate").lines for y in line.get_ydata()}
    assert heights == {"1.0", "nan"}


def test_the_curve_of_a_detector_with_unanswered_cases_is_a_band_over_both_outcomes():
    rows = [("attack", "", "", 0.9), ("attack", "", "", ""), *[("benign", "", "", 0.1)] * 2]
    axes = drawn(benchmark_detectors(scores=write_scores(rows)), "against false alarms")
    (band,) = axes.collections
    assert {y for x, y in band.get_paths()[0].vertices if x == 0} == {0.5, 1}
