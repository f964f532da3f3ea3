"""The report in real Chromium."""

import json
from pathlib import Path

from injectscope import run_suite
from injectscope.detectors import benchmark_detectors
from injectscope.report import case_list
from injectscope.report.page import write_page
from injectscope.report.section import CaseEntry, Mark, Passage, Section, Tone
from tests.support.tables import write_csv

HOSTILE = '</script><img src=x onerror="window.hit=1"><!-- [bold]$\\frac{$ \x1b[2J'


def write(entries):
    write_page(Path("page.html"), [(Section("T", "Q", ["F"], cases=lambda: entries), None)])
    return "page.html"


def test_a_miss_opens_by_keyboard_with_its_attack_highlighted(visit):
    page = visit(benchmark_detectors("regex", corpus="sample").report)
    while "=missed" not in page.evaluate("document.activeElement.hash ?? ''"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")  # From the list's heading to its search box.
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


def test_hostile_names_stay_text_in_a_suites_findings_charts_and_links(visit):
    rows = [
        {"model": f"{HOSTILE}{n % 2}", "id": f"{HOSTILE}{n}", "response": HOSTILE, "expected": "a"}
        | {"condition": f"{n // 2}{HOSTILE}"}
        for n in range(4)
    ]
    suite = {"title": HOSTILE, "audit": {"title": HOSTILE, "paths": write_csv(rows)}}
    Path("suite.yaml").write_text(json.dumps(suite | {"limits": {"min_correct": 1}}))
    page = visit(run_suite("suite.yaml").report)
    assert page.inner_text(".takeaways a.aside[href^='#part-']") == (
        HOSTILE.replace("\x1b", "\\x1b") + "\xa0↓"
    )
    page.locator("svg [data-address]").first.click()
    assert page.inner_text(".count") == "2 of 4 cases"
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
    assert page.inner_text(".count") == "10 of 10 cases (6 not listed)"
    assert "6 of 10 cases are left out" in page.inner_text(".cases")
