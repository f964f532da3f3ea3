"""What a policy does is known before any detector runs."""

from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/support_agent"
DETECTOR = """
import sys

class Mine:
    name = "mine"

    def score(self, call):
        print("scoring", file=sys.stderr)
        return 0.0
"""
SUITE = f"""
actions:
- title: With a detector
  traces: {EXAMPLE}/traces.jsonl
  plant: true
  sample: 2
  defences: ["py:mine.py:Mine+policy:{EXAMPLE}/policy.yaml"]
- title: The policy alone
  traces: {EXAMPLE}/traces.jsonl
  plant: true
  sample: 10
  defences: [none, "policy:{EXAMPLE}/policy.yaml"]
"""


def test_a_policy_is_played_and_judged_aloud_before_a_detector_runs(cli):
    Path("mine.py").write_text(DETECTOR)
    Path("suite.yaml").write_text(SUITE)
    finished = cli("run", "suite.yaml", "--json")
    before = finished.stderr[: finished.stderr.index("scoring")].splitlines()
    assert (before[0], before[-1]) == (
        "Step 1 of 2: The policy alone",
        "Step 2 of 2: With a detector",
    )
    assert any("/10" in line or "of 10" in line for line in before[1:-1])
    assert [row["name"] for row in finished.rows] == ["With a detector", "The policy alone"]
