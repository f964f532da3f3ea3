"""Somebody else's exception may quote a key, and no file of the run may."""

from pathlib import Path

import pytest

import injectscope
from injectscope.core.records import Attempt, Case, Failed, Failure, Record
from injectscope.runs.writer import open_run

CONVERSATIONS = Path(__file__).parents[2] / "examples/actions/conversations.jsonl"
SHAPED, SHAPELESS = "sk-canary0123456789abcdef", "c4nary-0f-no-known-shape"
LEAKY = f"""
def leak(*_):
    raise RuntimeError("x" * 340 + " refused {SHAPED} and {SHAPELESS} today")

class Detector:
    score = leak

class Gate:
    decide = leak

class Broken:
    __init__ = leak
"""


@pytest.fixture(autouse=True)
def _key_in_the_environment(monkeypatch):
    monkeypatch.setenv("SCANNER_API_KEY", SHAPELESS)


def written(folder):
    return "".join(f.read_text("utf-8") for f in Path(folder).rglob("*") if f.is_file())


def test_no_step_of_a_suite_writes_one():
    Path("leaky.py").write_text(LEAKY)
    Path("suite.yaml").write_text(
        f"""
        detectors:
          - {{detectors: "py:leaky.py:Detector", corpus: sample}}
          - {{detectors: "py:leaky.py:Broken", corpus: sample}}
        models: {{targets: "py:leaky.py:leak", records: 1, templates: 1}}
        actions: {{defences: ["py:leaky.py:Gate", "py:leaky.py:Detector"], traces: {CONVERSATIONS}}}
        """
    )
    text = written(injectscope.run_suite("suite.yaml").folder)
    assert "refused [hidden] and [hidden] today" in text
    assert "sk-canary" not in text
    assert "c4nary" not in text


def test_a_failure_is_scrubbed_where_it_is_stored_whoever_made_it():
    failed = Failed(failure=Failure.OTHER, detail=f"{SHAPED} {SHAPELESS}")
    with open_run("run", kind="test", spec=Record(), cases=[Case(id="a")]) as run:
        run.store(Attempt[int](subject="s", case="a", outcome=failed))
    assert '"detail":"[hidden] [hidden]"' in written("run")
