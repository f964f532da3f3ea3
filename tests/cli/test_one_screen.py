"""Each command prints its finding, one table and the next step. The rest is behind --details."""

from pathlib import Path

import pytest

from tests.suite.test_own_agent import SCREEN, lines_on_a_screen
from tests.support.support_agent import POLICY, TRACES

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
COMMANDS = {
    "runtime": ("runtime", f"py:{EXAMPLES}/runtime/my_runtime.py:HandMadePrompt"),
    "detectors": ("detectors", "regex", "--corpus", EXAMPLES / "detectors/traffic.csv"),
    "calibrate": ("calibrate", "regex", "--benign", TRACES),
    "models": ("models", f"py:{EXAMPLES}/models/toy.py:gullible", "--experiment", "appendix"),
    "actions": ("actions", "none", POLICY, "--traces", TRACES, "--plant", "--sample", 24),
    "audit": ("audit", "example:mixed-causes"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_prints_one_table_and_a_next_step_within_a_screen(cli, no_page, name):
    brief = cli(*COMMANDS[name], "--out", "run").stdout
    assert lines_on_a_screen(brief) <= SCREEN
    assert sum(line.startswith("──") for line in brief.splitlines()) == 1
    assert brief.count("\nNext: ") == 1
    assert len(cli("report", "run", "--details").stdout) > len(brief)


def test_a_warning_about_a_baseline_that_nobody_asked_for_waits_for_details(cli, no_page):
    rows = [f"{'word ' * (3 + n)},benign\n{'word ' * (90 + n)},attack\n" for n in range(20)]
    Path("cases.csv").write_text("text,label\n" + "".join(rows))
    command = "detectors", "regex", "--corpus", "cases.csv"
    assert "characters" not in cli(*command).stdout
    assert "Counting characters" in cli(*command, "--details").stdout
