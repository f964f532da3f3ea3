"""A calibration whose cost is bounded by characters."""

import json
from pathlib import Path

from injectscope.detectors import calibrate


def scored(result):
    lines = (result.folder / "cases.jsonl").read_text().splitlines()
    return [case["outputs"][0]["text"] for case in map(json.loads, lines)]


def test_the_sample_keeps_within_its_characters_and_says_so(detector, traffic):
    result = calibrate(detector, benign=traffic, plant=0, max_characters=9000)
    texts = scored(result)
    assert 9000 - 30 < sum(map(len, texts)) <= 9000
    assert f"{len(texts)} of 1,000 distinct texts" in " ".join(result.section.warnings)
    assert 400 < sum(int(text.split()[2][4:]) for text in texts) / len(texts) < 600


def test_the_sample_is_never_too_small_for_the_guarantee(detector, traffic):
    (row,) = calibrate(detector, benign=traffic, plant=0, max_characters=1).rows()
    assert row["benign"] == 149


def test_traffic_that_fits_is_taken_whole_without_a_word(detector, traffic):
    result = calibrate(detector, benign=traffic, plant=0, max_characters=10**6)
    assert len(scored(result)) == 1000
    assert "sample:" not in " ".join(result.section.warnings)


def test_conversations_are_taken_whole(detector):
    def conversation(number):
        messages = [{"role": "user", "content": f"Look up {number}"}]
        for step in range(3):
            call = {"id": f"c{step}", "function": {"name": "read", "arguments": "{}"}}
            messages += [
                {"role": "assistant", "tool_calls": [call | {"type": "function"}]},
                {"role": "tool", "tool_call_id": f"c{step}", "content": f"risk{number} {step}"},
            ]
        return json.dumps({"messages": messages})

    Path("traces.jsonl").write_text("\n".join(map(conversation, range(100))))
    texts = scored(calibrate(detector, benign="traces.jsonl", plant=0, max_characters=1))
    assert (len(texts), len({text.split()[0] for text in texts})) == (150, 50)
