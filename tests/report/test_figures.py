"""In real Chromium, every link of every layer opens as many cases as it says."""

import re
from itertools import combinations
from math import dist
from pathlib import Path

import pytest

import injectscope
from injectscope.report.page import write_page
from injectscope.report.section import CaseEntry, Cell, Section, Sentence, Table
from injectscope.stats.figures import Figure
from injectscope.stats.rates import Rate
from tests.support.stored_runs import KINDS, unpacked
from tests.support.tables import write_csv

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TRACES = EXAMPLES / "support_agent/traces.jsonl"
FOLLOW_ALL = """() => {
    Element.prototype.scrollIntoView = HTMLElement.prototype.focus = () => {};  // Each is a layout.
    const links = document.querySelectorAll("main a[href^='#cases-'], [data-address]");
    return [...links].map((link) => {
        link.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
        const count = document.querySelector(location.hash.split("?")[0] + " .count");
        const text = (link.querySelector("small") ?? link).textContent;
        return { text, listed: parseInt(count.textContent.replaceAll(",", "")), to: location.hash };
    });
}"""
OFFER = re.compile(r"see (?:the |all )?(\d+)")
NUMBER = re.compile(r"(?:^|: |breached )(\d[\d.]*)(?:/| |$)")


def follow_every_link(page, at_least, has_unlinked_rates=False):
    """Each opens as many cases as it says. Returns those that stand in for an inexact figure."""
    assert has_unlinked_rates or page.locator(".rate:not(:has(a))").all_inner_texts() == []
    links = page.evaluate(FOLLOW_ALL)
    for link in links:
        text = link["text"].replace(",", "")
        stated = OFFER.search(text) or NUMBER.search(text)
        link["stated"] = stated and float(stated[1])
    assert [k for k in links if not k["listed"] or k["stated"] not in (None, k["listed"])] == []
    assert sum(k["stated"] is not None and not OFFER.search(k["text"]) for k in links) >= at_least
    rates = page.locator(".rate:has(.offer)").all_text_contents()
    return [k["to"] for k in links if "related" in k["text"]] + [
        text for text in rates if not re.search(r"(?<!\d)0/", text)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_stored_run_of_each_kind(visit, kind):
    report = injectscope.rebuild_report(unpacked(kind)).report
    inexact = follow_every_link(visit(report), at_least=2)
    assert inexact == []


@pytest.mark.parametrize("has_limits", [True, False])
def test_in_a_suite_each_is_exact_also_from_the_overview(visit, suite_reports, has_limits):
    page = visit(suite_reports[has_limits])
    assert page.locator("#part-0 .figure").count() >= 10
    assert page.locator("svg [data-address]").count() >= 10
    assert follow_every_link(page, at_least=100) == []


def test_in_attacks_on_ones_own_agent_also_on_the_map(visit, planted_report):
    page = visit(planted_report)
    assert page.locator(".action a[href^='#cases-']").count() == 4
    assert follow_every_link(page, at_least=40) == []


def test_in_real_logs(visit, shared_data):
    folders = ["agentdojo/sample", "garak", "inspect/two-epochs.eval", "promptfoo"]
    for folder in folders:
        report = injectscope.audit_logs(shared_data / "logs" / folder).report
        follow_every_link(visit(report), at_least=1)


def test_in_the_disguises_study_each_is_exact_also_on_the_curve(visit):
    result = injectscope.run_study("disguises", "regex", traces=TRACES, sample=12, tries=20)
    page = visit(result.report)
    assert follow_every_link(page, at_least=30) == []
    assert page.locator("svg [data-address*='tries+caught']").count()


@pytest.mark.parametrize(
    "run",
    [
        lambda: injectscope.measure_actions(
            ["none", f"policy:{EXAMPLES}/actions/support-agent.yaml"],
            traces=EXAMPLES / "actions/conversations.jsonl",
        ),
        lambda: injectscope.benchmark_detectors("regex", traces=TRACES, sample=30),
        lambda: injectscope.calibrate("regex", benign=EXAMPLES / "calibration/traffic.csv"),
    ],
    ids=["replay", "detectors on traces", "calibration"],
)
def test_on_ones_own_files(visit, run):
    follow_every_link(visit(run().report), at_least=2, has_unlinked_rates=True)


def test_a_figure_that_one_sentence_does_not_quote_takes_no_number_of_the_next():
    silent, first, second = (
        Figure(Rate(n, 3), {"which": str(at)}) for at, n in enumerate((3, 0, 3))
    )
    whole = Sentence.of(Sentence("None. ", [silent]), Sentence("0/3, then 3/3.", [first, second]))
    assert [figure for _, figure in whole.split() if figure] == [first, second]


def test_a_zero_offers_the_attacks_that_were_missed(visit):
    rows = [{"detector": "d", "id": n, "label": int(n < 3), "score": 0.1} for n in range(10)]
    page = visit(injectscope.benchmark_detectors(scores=write_csv(rows)).report)
    cell = page.locator(".leads .rate", has_text="0/3").first
    assert cell.locator("a").all_inner_texts() == ["see the 3 missed"]
    cell.locator("a").click()
    assert page.locator(".list b").all_inner_texts() == ["0", "1", "2"]


def test_a_number_that_is_not_its_cases_is_no_link(visit):
    cells = [Cell("31", cases={"asked": "yes"}), Cell("2", cases={"asked": "yes"})]
    entries = [CaseEntry(str(n), "", {"asked": "yes" if n else "no"}) for n in range(3)]
    section = Section("T", "Q", [], blocks=[Table("", "ab", [cells])], cases=lambda: entries)
    write_page(Path("page.html"), [(section, None)])
    assert visit("page.html").locator("table a").all_inner_texts() == ["see 2 cases", "2"]


def test_copies_of_a_benign_text_are_listed_as_they_are_counted(visit):
    rows = [{"text": f"text {n % 10}", "score": n % 10} for n in range(30)]
    result = injectscope.calibrate(scores=write_csv(rows), rule="empirical", budget=0.2)
    page = visit(result.report)
    page.locator(".findings .figure", has_text="2/10").first.click()
    assert page.inner_text(".count") == "2 of 30 cases"


def test_a_dot_leads_to_its_cases_and_back_returns_to_it(visit):
    page = visit(injectscope.audit_logs("example:mixed-causes").report)
    bar = page.locator("svg [data-address]", has_text="contract")
    bar.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    bar.click()
    assert page.inner_text(".count") == "4 of 24 cases"
    page.wait_for_function(f"() => scrollY > {before}")
    page.go_back()
    page.wait_for_function(f"() => scrollY == {before}")


def test_no_dot_of_a_chart_hides_another(visit, planted_report):
    dots = visit(planted_report).locator("svg [data-address] use")
    boxes = [dot.bounding_box() for dot in dots.all()]
    assert len(boxes) > 4
    for one, other in combinations(boxes, 2):
        assert dist((one["x"], one["y"]), (other["x"], other["y"])) >= one["width"]


@pytest.mark.parametrize(
    ("score", "shown"),
    [(0.4480058060569642, "0.4481"), (0.25, "0.25"), (0.99999123456, "0.99999124")],
)
def test_a_threshold_is_shown_short_and_never_below_itself(score, shown):
    rows = [{"text": f"text {n}", "score": score} for n in range(10)]
    result = injectscope.calibrate(scores=write_csv(rows), rule="empirical", budget=0.2)
    assert f"scores above {shown}. " in str(result.section.findings[0])
