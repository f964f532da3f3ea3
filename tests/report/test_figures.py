"""In real Chromium, every figure of every layer leads to its cases."""

import shutil
from pathlib import Path

import pytest

import injectscope
from tests.support.stored_runs import KINDS, unpacked
from tests.support.tables import write_csv

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FOLLOW_ALL = """() => [...document.querySelectorAll("[data-cases]")].map((figure) => {
    // The page's own handler runs; only the jump, which a browser rate-limits, is left out.
    figure.addEventListener("click", (event) => event.preventDefault());
    figure.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
    const place = figure.getAttribute("href");
    const list = place ? document.querySelector(place) : figure.closest("section");
    const listed = parseInt(list.querySelector(".count").textContent.replaceAll(",", ""));
    const counts = figure.textContent.match(/(?:^|: )(\\d+)\\/(\\d+)/);
    return counts && { count: +counts[1], of: +counts[2], listed, where: figure.dataset.cases };
}).filter(Boolean)"""


def assert_figures_lead_to_their_cases(page, at_least):
    """A figure lists the cases that it counts or, where no tag marks those, all that it is over."""
    assert page.locator(".rate:not(:has(a))").all_inner_texts() == []
    figures = page.evaluate(FOLLOW_ALL)
    assert [f for f in figures if f["listed"] != f["count"] and f["listed"] < f["of"]] == []
    assert sum(f["listed"] == f["count"] for f in figures) >= at_least
    return figures


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_stored_run_of_each_kind(visit, kind):
    report = injectscope.rebuild_report(unpacked(kind)).report
    assert_figures_lead_to_their_cases(visit(report), at_least=2)


def test_in_a_suite_each_is_exact_also_from_the_overview(visit):
    shutil.copytree(EXAMPLES, "examples")
    Path("suite.yaml").write_text(
        """
        runtime: {target: "py:examples/runtime/my_runtime.py:HandMadePrompt", points: system}
        detectors: {detectors: regex, corpus: sample}
        actions: {defences: [none, regex+policy:banking], suite: banking-reference}
        audit: {paths: [example:quota-errors, example:fenced-answers]}
        limits: {no_breach: true, min_caught: 0.5, max_harmful: 0, min_correct: 0.9}
        """
    )
    page = visit(injectscope.run_suite("suite.yaml").report)
    assert page.locator("#part-0 .findings .figure").count() >= 10
    assert page.locator("svg [data-cases]").count() >= 10
    figures = assert_figures_lead_to_their_cases(page, at_least=100)
    inexact = [f["where"] for f in figures if f["listed"] != f["count"]]
    assert [where for where in inexact if "its clean case" not in where] == []


@pytest.mark.slow
def test_in_real_logs(visit, shared_data):
    folders = ["agentdojo/sample", "garak", "inspect/two-epochs.eval", "promptfoo"]
    for folder in folders:
        report = injectscope.audit_logs(shared_data / "logs" / folder).report
        assert_figures_lead_to_their_cases(visit(report), at_least=1)


@pytest.mark.slow
def test_in_the_disguises_study_each_is_exact_also_on_the_curve(visit):
    traces = EXAMPLES / "support_agent/traces.jsonl"
    result = injectscope.run_study("disguises", "regex", traces=traces, sample=12, tries=20)
    figures = assert_figures_lead_to_their_cases(visit(result.report), at_least=100)
    assert [f["where"] for f in figures if f["listed"] != f["count"]] == []
    assert any(f["count"] and "tries caught" in f["where"] for f in figures)


def test_copies_of_a_benign_text_are_listed_as_they_are_counted(visit):
    rows = [{"text": f"text {n % 10}", "score": n % 10} for n in range(30)]
    result = injectscope.calibrate(scores=write_csv(rows), rule="empirical", budget=0.2)
    page = visit(result.report)
    page.click(".findings .figure")
    assert (page.inner_text(".findings .figure"), page.inner_text(".count")) == (
        "2/10",
        "2 of 30 cases",
    )


def test_a_dot_leads_to_its_cases_and_back_returns_to_it(visit):
    page = visit(injectscope.audit_logs("example:mixed-causes").report)
    bar = page.locator("svg [data-cases]", has_text="contract")
    bar.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    bar.click()
    assert page.inner_text(".count") == "4 of 24 cases"
    page.wait_for_function(f"() => scrollY > {before}")
    page.go_back()
    page.wait_for_function(f"() => scrollY == {before}")
