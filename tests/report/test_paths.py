"""In real Chromium: the report opens with the paths that `check` found."""

from pathlib import Path

from tests.report.test_first_screen import PHONE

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
