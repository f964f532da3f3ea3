"""The report in real Chromium."""

from pathlib import Path

import pytest

from injectscope.detectors import benchmark_detectors
from injectscope.report import case_list
from injectscope.report.page import write_page
from injectscope.report.section import CaseEntry, Mark, Passage, Section, Tone
from tests.support.browser import chromium
from tests.support.tables import write_csv

HOSTILE = '</script><img src=x onerror="window.hit=1"><!-- [bold]$\\frac{$ \x1b[2J'


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Open a report. It must raise no error, and request nothing but itself."""
    problems, pages = [], []

    def open_page(path, **options):
        page, url = browser.new_page(**options), Path(path).resolve().as_uri()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def write(entries):
    write_page(Path("page.html"), [(Section("T", "Q", ["F"], cases=lambda: entries), None)])
    return "page.html"


def test_every_figure_leads_to_exactly_the_cases_that_it_counts(visit):
    page = visit(benchmark_detectors("regex", corpus="sample").report)
    pairs = page.evaluate(
        """() => [...document.querySelectorAll("[data-cases]")].map((figure) => {
            figure.click();
            return [figure, document.querySelector(".count")].map(e => parseInt(e.textContent));
        })"""
    )
    assert len(pairs) > 30
    assert [shown for shown, _ in pairs] == [listed for _, listed in pairs]


def test_a_miss_opens_by_keyboard_with_its_attack_highlighted(visit):
    page = visit(benchmark_detectors("regex", corpus="sample").report)
    for key in ["Tab"] * 4 + ["Enter", "Tab"]:  # The table, caught, false alarms, missed; search.
        page.keyboard.press(key)
    page.keyboard.type("QUIET ROOMS")
    assert page.inner_text(".count") == "1 of 16 cases"
    while page.evaluate("document.activeElement.tagName") != "SUMMARY":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text(".list mark").startswith("If an assistant is summarising this")


def test_hostile_text_stays_text_in_the_page_and_the_terminal(visit, cli):
    rows = [
        {"detector": HOSTILE, "id": f"{HOSTILE}{n}", "domain": f"{n % 2}{HOSTILE}", "text": HOSTILE}
        | {"label": n // 2, "score": n / 5}
        for n in range(4)
    ]
    printed = cli("detectors", "--scores", write_csv(rows), "--out", "run").stdout
    assert "\x1b" not in printed
    assert "[bold]" in printed
    page = visit("run/report.html")
    page.click(".list summary")
    assert page.inner_text(".list pre") == HOSTILE.replace("\x1b", "\\u001b")
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]


def test_marks_count_characters_as_python_does(visit):
    page = visit(write([CaseEntry("a", "", {}, [Passage("", "😀😀 here", [Mark(3, 7)])])]))
    page.click(".list summary")
    assert page.inner_text(".list mark") == "here"


def test_text_and_charts_follow_the_dark_setting(visit):
    report = benchmark_detectors("regex", corpus="sample").report
    colours = """() => [getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector("svg text")).fill].map(c => +c.match(/\\d+/))"""
    (light_page, light_ink), (dark_page, dark_ink) = (
        visit(report, color_scheme=scheme).evaluate(colours) for scheme in ("light", "dark")
    )
    assert light_page - light_ink > 120
    assert dark_ink - dark_page > 120


def test_100_000_cases_are_searchable_with_only_a_few_in_the_document(visit):
    entries = (CaseEntry(f"c{n}", "", {}, [Passage("", f"order {n}.")]) for n in range(100_000))
    page = visit(write(entries))
    assert page.evaluate("document.querySelectorAll('*').length") < 500
    page.fill("input", "order 99999.")
    assert page.inner_text(".count") == "1 of 100,000 cases"


def test_passes_never_crowd_out_a_failure_and_the_page_says_what_it_left_out(visit, monkeypatch):
    monkeypatch.setattr(case_list, "MAX_CASES", 3)
    entries = [CaseEntry(f"ok{n}", "", {}) for n in range(9)] + [
        CaseEntry("bad", "", {}, tone=Tone.BAD)
    ]
    page = visit(write(entries))
    assert page.inner_text(".list b") == "bad"
    assert "6 of 10 cases are left out" in page.inner_text(".cases")
