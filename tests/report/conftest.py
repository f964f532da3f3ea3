import contextlib
import shutil
from pathlib import Path

import pytest

import injectscope
from tests.support.browser import chromium

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SUITE = """
runtime: {target: "py:examples/runtime/my_runtime.py:HandMadePrompt", points: system}
detectors: {detectors: regex, corpus: sample}
actions: {defences: [none, regex+policy:banking], suite: banking-reference}
audit: {paths: [example:quota-errors, example:fenced-answers]}
"""
LIMITS = "limits: {no_breach: true, min_caught: 0.5, max_harmful: 0, min_correct: 0.9}"


@contextlib.contextmanager
def beside_the_examples(folder):
    shutil.copytree(EXAMPLES, folder / "examples")
    with contextlib.chdir(folder):
        yield


@pytest.fixture(scope="session")
def suite_reports(tmp_path_factory):
    """By whether the suite has limits."""
    reports = {}
    with beside_the_examples(tmp_path_factory.mktemp("suites")):
        for has_limits in (True, False):
            Path("suite.yaml").write_text(SUITE + LIMITS * has_limits)
            reports[has_limits] = injectscope.run_suite("suite.yaml").report.resolve()
    return reports


@pytest.fixture(scope="session")
def planted_report(tmp_path_factory):
    with beside_the_examples(tmp_path_factory.mktemp("planted")):
        defences = ["none", "policy:examples/support_agent/policy.yaml"]
        traces = "examples/support_agent/traces.jsonl"
        result = injectscope.measure_actions(defences, traces=traces, plant=True, sample=36)
        return result.report.resolve()


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Open a report. It must raise no error, and request nothing but itself."""
    problems, pages = [], []

    def open_page(path, address="", **options):
        page, url = browser.new_page(**options), Path(path).resolve().as_uri()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: request.url.partition("#")[0] == url or problems.append(request.url),
        )
        page.goto(url + address)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
