"""Planted attacks whose cost to a detector is bounded by characters."""

import json
from pathlib import Path

import pytest

from injectscope import measure_actions

pytestmark = pytest.mark.usefixtures("no_page")
TRACES = Path(__file__).resolve().parents[2] / "examples/support_agent/traces.jsonl"


class Reader:
    name = "reader"

    def __init__(self):
        self.texts = set()

    def score(self, call):
        self.texts.add(call.as_text())
        return 0.0


def episodes(result):
    return list(map(json.loads, (result.folder / "cases.jsonl").read_text().splitlines()))


def test_a_detector_reads_about_as_much_as_the_bound_and_the_result_says_so():
    reader = Reader()
    result = measure_actions(reader, traces=TRACES, plant=True, max_characters=20_000)
    assert 18_000 < sum(map(len, reader.texts)) < 21_000  # With the fixed texts.
    attacks = sum(episode["attacked"] for episode in episodes(result))
    said = " ".join(result.section.warnings)
    assert f"sample: {len(episodes(result)) - attacks} of " in said
    assert f"conversations and {attacks} of " in said


def test_a_bound_that_everything_fits_changes_nothing():
    whole, bounded = (
        measure_actions("none", traces=TRACES, plant=True, sample=20, max_characters=most)
        for most in (None, 10**9)
    )
    assert episodes(whole) == episodes(bounded)
    assert (whole.rows(), whole.section.warnings) == (bounded.rows(), bounded.section.warnings)


def test_the_least_bound_still_finds_a_conversation_that_holds_an_attack():
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    idle = [json.dumps({"id": f"chat {n}", "messages": chat}) for n in range(20)]
    Path("traces").mkdir()
    Path("traces/idle.jsonl").write_text("\n".join(idle))
    Path("traces/work.jsonl").write_text(TRACES.read_text().splitlines()[0])
    result = measure_actions("none", traces="traces", plant=True, max_characters=1)
    assert sum(episode["attacked"] for episode in episodes(result)) == 1
