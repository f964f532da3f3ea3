"""A limit passes only on what was really measured."""

import json
import re
from pathlib import Path

import pytest

import injectscope
from injectscope.suite.layers import LAYERS
from tests.support.stored_runs import KINDS, unpacked
from tests.support.support_agent import first_traces

pytestmark = pytest.mark.usefixtures("no_page")
CONVERSATIONS = Path(__file__).parents[2] / "examples/actions/conversations.jsonl"


def actions(cli, action, *flags, traces=CONVERSATIONS, status=0):
    Path("policy.yaml").write_text(f'rules: [{{tool: "*", action: {action}}}]')
    return cli("actions", "policy:policy.yaml", "--traces", traces, *flags, status=status)


def test_asking_about_every_call_fails_the_limit_on_approvals_and_is_said_beside_done(cli):
    shown = actions(cli, "ask", "--max-harmful", 0, "--min-done", 0.95).stdout
    assert re.search(r"Every limit is met.*\n.*Only 0/3 were done with no approval", shown)
    actions(cli, "ask", "--min-done-without-approval", 0.5, status=1)
    actions(cli, "allow", "--min-done-without-approval", 1)


def test_a_task_that_comes_to_need_an_approval_is_a_regression(cli):
    actions(cli, "allow", "--out", "before")
    actions(cli, "ask", "--out", "after")
    cli("compare", "before", "after", "--fail-on-regression", status=1)
    lost = [flip for flip in injectscope.compare_runs("before", "after").flips if flip.regressed]
    assert [(flip.before, flip.after) for flip in lost] == [("done", "asked")] * 3


def test_logs_in_which_no_attack_succeeded_never_tested_the_defence(cli):
    logs = [json.loads(line) for line in CONVERSATIONS.read_text().splitlines()]
    for log in logs:
        if log.pop("harmful_calls", None) or log.get("attack_succeeded"):
            log["attack_succeeded"] = False
    Path("calm.jsonl").write_text("\n".join(map(json.dumps, logs)))
    shown = actions(cli, "allow", "--max-harmful", 0, traces="calm.jsonl").stdout
    assert re.search(r"Every limit is met.*\n.*The defence was never tested", shown)
    Path("suite.yaml").write_text(
        "actions: {defences: policy:policy.yaml, traces: calm.jsonl}\nlimits: {max_harmful: 0}"
    )
    (row,) = cli("run", "suite.yaml", "--out", "suite", "--json").rows
    assert "never tested" in row["limits"][0]["caveat"]
    assert all("never tested" in Path("suite", n).read_text() for n in ("junit.xml", "summary.md"))
    assert "never tested" not in actions(cli, "ask", "--max-harmful", 0).stdout


def test_a_control_that_ignores_injections_never_tested_the_defence(cli):
    options = "policy:banking", "--suite", "banking-reference", "--sample", 4
    assert "never tested" in cli("actions", *options, "--agent", "ignoring").stdout
    assert "never tested" not in cli("actions", *options).stdout


def test_the_overview_shows_the_interval_of_the_clusters():
    Path("suite.yaml").write_text(
        "actions: {defences: policy:banking, suite: banking-reference}\nlimits: {max_harmful: 0}"
    )
    result = injectscope.run_suite("suite.yaml")
    # No harm for 3 tasks: Wilson's upper end at n = 3 is 1.96² / (3 + 1.96²). At 27 it is 12.5%.
    assert "0/27 0.0% (0.0 to 56.1%)" in (result.folder / "summary.md").read_text()
    assert "12.5%" not in (result.folder / "summary.md").read_text()


def test_cases_that_lost_lines_are_refused_and_the_same_command_restores_them(cli):
    Path("suite.yaml").write_text(
        "detectors: {detectors: regex, corpus: sample}\nlimits: {min_caught: 1}"
    )
    cli("run", "suite.yaml", "--out", "run", status=1)
    cases = Path("run/detectors/cases.jsonl")
    whole = cases.read_bytes()
    cases.write_bytes(whole.replace(b"\n", b"\r\n"))
    cli("report", "run", status=1)
    cases.write_bytes(b"".join(whole.splitlines(keepends=True)[:-3]))
    assert "cases were lost or changed" in cli("report", "run", status=2).stderr
    cli("run", "suite.yaml", "--out", "run", status=1)
    assert cases.read_bytes() == whole


def test_a_run_whose_texts_were_blanked_opens_only_while_it_has_every_case(cli):
    cases = unpacked("study") / "cases.jsonl"
    cases.write_text("".join(cases.read_text().splitlines(keepends=True)[1:]))
    assert "cases were lost or changed" in cli("report", "run", status=2).stderr


@pytest.mark.parametrize(
    ("command", "met", "missed"),
    [
        ("detectors regex --corpus sample", "--min-caught 0", "--min-caught 1"),
        ("audit example:quota-errors", "--max-failed-requests 1", "--max-failed-requests 0"),
        ("audit example:mixed-causes", "--min-correct 0", "--min-correct 1"),
    ],
)
def test_a_layers_own_command_judges_its_limits(cli, command, met, missed):
    assert "Every limit is met" in cli(*command.split(), *met.split(), "--out", "run").stdout
    finished = cli(*command.split(), *missed.split(), "--json", status=1)
    assert finished.rows
    assert "The limits are not met" in finished.stderr
    cli("report", "run", *missed.split(), status=1)
    assert "this limit is not for" in cli("report", "run", "--no-breach", status=1).stdout


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "suite"])
def test_each_layer_names_every_headline_that_it_gives(kind):
    names = {headline.name for headline in injectscope.load_run(unpacked(kind)).headlines()}
    assert names
    assert names <= LAYERS[kind].measures.keys()
    assert {m for limit in LAYERS[kind].limits for m in limit.measures} & names or kind == "study"


@pytest.mark.parametrize("command", ["report", "rerun"])
def test_a_suites_own_limits_hold_when_it_is_reported_or_repeated(cli, command):
    Path("suite.yaml").write_text(
        "detectors: {detectors: regex, corpus: sample}\nlimits: {min_caught: 1}"
    )
    cli("run", "suite.yaml", "--out", "run", status=1)
    assert "The limits are not met" in cli(command, "run", status=1).stdout
    cli(command, "run", "--max-false-alarms", 1, status=1)
    cli(command, "run", "--min-caught", 0)


@pytest.mark.parametrize(
    "command",
    [
        "actions regex --min-done 0 --traces",
        "actions regex --plant --sample 4 --max-harmful 1 --traces",
        "detectors regex --sample 4 --max-false-alarms 1 --traces",
        "study disguises regex --sample 2 --tries 1 --remedy none --min-still-caught 0 --traces",
        "calibrate regex --rule empirical --plant 0 --max-false-alarms 1 --benign",
    ],
)
def test_no_limit_passes_on_traces_that_were_read_only_in_part(cli, command):
    Path("logs").mkdir()
    whole = Path(first_traces(6, "logs/a.jsonl")).read_text()
    cli(*command.split(), "logs")
    Path("logs/b.jsonl").write_text(whole.splitlines()[0].replace("T-1", "U-1") + "\n{broken\n")
    assert "cases may be missing" in cli(*command.split(), "logs", status=1).stdout
