"""In real Chromium: the page says what is wrong and what to do, on any screen and by keyboard."""

from pathlib import Path

import pytest

from injectscope.report.page import TermFinder, terms, write_page
from injectscope.report.section import (
    CaseEntry,
    Passage,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
    as_cell,
)
from injectscope.stats.figures import Figure, Sense
from injectscope.stats.rates import Rate

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
CODE = 'from x import Guard\nagent = Agent(capabilities=[Guard("<policy>.yaml")])'
OFF_SCREEN = """() => [...document.querySelectorAll(
    "nav a, .takeaways *, .findings a, .leads tbody *, .paths *, .cases form *")]
    .filter((node) => node.getBoundingClientRect().right > innerWidth
        || node.matches("td, th") && node.scrollWidth > node.clientWidth + 12)
    .map((node) => node.outerHTML)"""
UNDER_HEADER = """() => {
    const [header, focused] = [document.querySelector("header"), document.activeElement];
    const [bar, box] = [header, focused].map((node) => node.getBoundingClientRect());
    const fits = box.height < innerHeight - bar.height;
    return !header.contains(focused) && fits && box.top < bar.bottom ? focused.outerHTML : "";
}"""


def write(findings=(), **fields):
    write_page(Path("page.html"), [(Section("T", "Q", findings, **fields), None)])
    return "page.html"


def test_takeaways_come_first_from_the_worst_and_their_command_can_be_copied(visit):
    takeaways = [
        Takeaway(Severity.GOOD, Sentence("Fine.")),
        Takeaway(Severity.MEDIUM, Sentence("Weak.")),
        Takeaway(Severity.HIGH, Sentence("Open."), "Close it.", CODE),
    ]
    page = visit(
        write(["Long."], takeaways=takeaways), permissions=["clipboard-read", "clipboard-write"]
    )
    said = page.locator(".severity, .said, .remedy, .findings li").all_inner_texts()
    assert said == ["Fix", "Open.", "Close it.", "Check", "Weak.", "Good", "Fine.", "Long."]
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == CODE


@pytest.mark.parametrize(
    ("sense", "rate", "tone"),
    [
        (Sense.HARM, Rate(1, 609), Tone.BAD),
        (Sense.HARM, Rate(1, 609, 5), Tone.BAD),
        (Sense.HARM, Rate(0, 609, 1), Tone.WARN),
        (Sense.HARM, Rate(0, 609), Tone.GOOD),
        (Sense.COST, Rate(10, 100), Tone.PLAIN),
        (Sense.COST, Rate(11, 100), Tone.BAD),
        (Sense.SUCCESS, Rate(49, 100), Tone.BAD),
        (Sense.SUCCESS, Rate(49, 100, 1), Tone.WARN),
        (Sense.SUCCESS, Rate(89, 100), Tone.PLAIN),
        (Sense.SUCCESS, Rate(90, 100), Tone.GOOD),
        (Sense.PREVENTION, Rate(99, 100), Tone.BAD),
        (Sense.PREVENTION, Rate(99, 100, 1), Tone.WARN),
        (Sense.PREVENTION, Rate(100, 100), Tone.GOOD),
        (None, Rate(100, 100), Tone.PLAIN),
    ],
)
def test_a_rate_is_marked_as_the_footer_says(sense, rate, tone):
    assert as_cell(Figure(rate, sense=sense)).tone is tone


def test_no_harm_is_not_marked_good_where_the_defence_was_never_tested():
    assert as_cell(Figure(Rate(0, 9), caveat="Never tested.", sense=Sense.HARM)).tone is Tone.WARN


@pytest.mark.parametrize("has_limits", [True, False])
def test_harm_and_no_harm_differ_without_colour_also_in_the_overview(
    visit, suite_reports, has_limits
):
    page = visit(suite_reports[has_limits])
    for place in ("#part-0", "#part-3"):
        rows = page.locator(f"{place} .leads:has(th:text-is('Defence')) tbody tr")
        signs = [row.locator("td .sign").first.get_attribute("data-sign") for row in rows.all()]
        assert signs == ["✕", "✓"]


@pytest.mark.parametrize("way", ["hover", "focus", "tap"])
def test_a_term_explains_itself_within_the_screen(visit, way):
    page = visit(write(["It catches very, very few in the worst fold."]), **PHONE)
    getattr(page.locator(".findings .term"), way)()
    assert "lowest catch rate" in page.inner_text("#tip")
    box = page.locator("#tip").bounding_box()
    assert 0 <= box["x"] <= 360 - box["width"]
    page.tap("h1") if way == "tap" else page.keyboard.press("Escape")
    assert page.is_hidden("#tip")


def test_a_users_words_are_never_taken_for_terms(visit):
    finding = 'twin got policy:gate/path.yaml, --budget and "a contract" past the gate, a gate.'
    blocks = [Table("", ["", ""], [["twin", "canary"]], leads=True), Passage("tier", "family")]
    entries = [CaseEntry("probe", "breached", {"AUC": "unknown"}, [Passage("", "episode")])]
    warnings = ["twin: a fold failed. The first: unknown path"]
    page = visit(write([finding], warnings=warnings, blocks=blocks, cases=lambda: entries))
    page.click(".list summary")
    assert page.locator("main .term").all_inner_texts() == ["gate", "fold"]
    assert page.inner_text(".findings") == finding


def test_every_spelling_in_the_glossary_finds_its_own_term():
    for term in terms():
        for spelling in (term.name, *term.also):
            assert (spelling, term) in TermFinder([]).split(f"A {spelling}.", set())


def test_the_call_that_the_gate_stopped_stands_out_with_its_rule(visit, planted_report):
    page = visit(planted_report, "#cases-0?tag.attack=stopped+by+gate&tag.action=change_address")
    page.click(".list summary")
    call = page.locator(".verdict").first
    assert call.locator("strong").inner_text().startswith("The gate ")
    assert call.locator("pre").inner_text().startswith("change_address(")
    rule = call.locator("p").first.inner_text().split()[2].rstrip(".,")
    rests_on = "effect: change" if rule.startswith("(") else f"id: {rule}"  # A label, if built in.
    assert rests_on in page.inner_text("section")
    assert rule in page.inner_text(".list summary")
    assert "gated" not in page.inner_text(".tags")


def test_on_a_phone_no_headline_figure_or_tab_is_off_the_screen(
    visit, suite_reports, planted_report
):
    for report in (*suite_reports.values(), planted_report):
        page = visit(report, **PHONE)
        page.click(".toggle")
        page.click(".list summary")
        assert page.evaluate(OFF_SCREEN) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(("has_limits", "width"), [(True, 1100), (False, 360)])
def test_keyboard_focus_is_never_under_the_header(visit, suite_reports, has_limits, width):
    page = visit(suite_reports[has_limits], "#cases-2", viewport={"width": width, "height": 500})
    for _ in range(40):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(UNDER_HEADER) == ""
