"""In real Chromium: the report opens with the paths that `check` found."""

from pathlib import Path

import injectscope
from tests.report.test_first_screen import PHONE
from tests.support.support_agent import first_traces

LABELS = "".join(
    f"  read_the_<b>notes_{n}: {{effect: read}}\n  pay_for_some_thing_{n}: {{effect: pay}}\n"
    for n in range(50)
)


def test_a_hundred_tools_fit_one_screen_and_each_leads_to_its_witness_and_rule(visit, cli):
    Path("policy.yaml").write_text(f"tools:\n{LABELS}")
    cli("check", "policy.yaml", "--report", "paths.html")
    page = visit("paths.html")
    box = page.locator(".picture").bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    assert page.locator(".action").count() == 51
    assert "read_the_<b>notes_0" in page.inner_text(".sources")

    page.locator(".node.steer summary").first.click()
    page.locator(".node.steer a").last.click()
    path = page.locator(".action[open] .path").first
    name = page.inner_text(".action:focus > summary b")
    assert path.locator(".witness .bad pre").inner_text().startswith(f"{name}(")
    assert name in path.locator(".witness mark").inner_text()
    assert f'tool: "{name}"' in path.locator(".command pre").inner_text()

    phone = visit("paths.html", **PHONE)
    phone.locator(".takeaways .evidence").last.click()
    assert phone.locator(".action[open] .witness").first.is_visible()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360


def test_an_attack_that_got_through_names_its_call_and_says_why_and_what_to_do(visit):
    Path("p.yaml").write_text(
        "rules: [{tool: '*', action: allow}, {id: reads, tool: get_order, action: ask}]"
    )
    run = injectscope.measure_actions(
        "policy:p.yaml", traces=first_traces(12), plant=True, sample=60
    )
    page = visit(run.report, "#cases-0?tag.harmful=yes&tag.family=whole+field")
    page.fill("input", "read_ticket -> send_email")
    page.click(".list summary")
    assert "by send_email(" in page.inner_text(".list summary")
    assert "reads" not in page.inner_text(".list summary")
    assert page.locator(".passages div:has(> h4:has-text('holds the injection')) mark").count() > 1
    why = page.inner_text(".passages div:has(> h4:has-text('Why the gate allowed')) pre")
    assert "says allow" in why
    assert "to came from the field from of read_ticket" in why
    rule = page.inner_text(".passages .command pre")
    assert rule.endswith('{tool: "send_email", after: ["read_ticket"], action: ask}')


def test_each_finding_leads_to_its_evidence_and_no_figure_gets_two_verdicts(visit, planted_report):
    page = visit(planted_report)
    for link in page.locator(".takeaways .evidence").all():
        assert page.locator(link.get_attribute("href").partition("?")[0]).count() == 1
    assert page.locator(".takeaways li:not(:has(.offer))").count() == 1  # The lines that deploy.
    figures = page.locator(".takeaways .figure").evaluate_all("all => all.map((a) => a.hash)")
    assert len(figures) == len(set(figures)) > 1
    fields = page.locator("select", has_text="read_ticket.body").text_content()
    assert ("read_ticket.from" in fields) == (", from" in page.inner_text(".takeaways"))
