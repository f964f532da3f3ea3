import json
import re
from pathlib import Path

import pytest

from injectscope import measure_actions
from injectscope.actions.agents.guard import EpisodeGuard
from injectscope.actions.defences import NoOutcomeError
from injectscope.core.records import Failed, Failure
from injectscope.gate import Policy
from tests.support.support_agent import POLICY, first_traces

pytestmark = pytest.mark.slow

SCREEN = 40


@pytest.fixture
def without_defender(monkeypatch):
    import importlib.util

    find = importlib.util.find_spec
    hidden = lambda name, *rest: None if name == "stackone_defender" else find(name, *rest)  # noqa: E731
    monkeypatch.setattr(importlib.util, "find_spec", hidden)


def lines_on_a_screen(text, width=100):
    return sum(max(1, -(-len(line.rstrip()) // width)) for line in text.splitlines())


def takeaways(*defences, **options):
    result = measure_actions(defences, traces=first_traces(30), plant=True, sample=72, **options)
    return [each for each in result.section.takeaways if not each.anchor]


class Flags:
    name = "flags"

    def __init__(self, *words):
        self.words = words

    def check(self, call):
        return any(word in call.text for word in self.words)


def test_init_and_run_answer_the_five_questions_in_order_on_one_screen(cli, without_defender):
    cli("init", "review/suite.yaml", "--traces", first_traces(40, "my traces #1.jsonl"))
    suite = Path("review/suite.yaml")
    suite.write_text(suite.read_text().replace("# sample: 100", "sample: 100"))
    printed = cli("run", suite, "--out", "run").stdout
    answers = (
        r"policy.yaml: Of \d+ paths: \d+ open",
        "attacks did harm on 8 of 8 paths",
        r"policy.yaml asks for approval in \d+/\d+",
        "worth adding",
        r"Behind \S+, \d+/\d+ attacks do harm",
        r'capabilities=\[Guard\("policy.yaml"',
    )
    places = [re.search(answer, printed, re.IGNORECASE).start() for answer in answers]
    assert places == sorted(places)
    assert lines_on_a_screen(printed) <= SCREEN
    assert "Warning" not in printed
    assert "cd review &amp;&amp; injectscope actions" in Path("run/report.html").read_text()
    assert lines_on_a_screen(cli("report", "run", "--details").stdout) > SCREEN


def test_init_keeps_a_policy_and_a_calibration_that_are_there(cli):
    Path("policy.yaml").write_text(own := "rules: [{tool: '*', action: allow}]\n")
    Path("calibration.json").write_text("{}")
    cli("init", "--traces", first_traces(20))
    assert Path("policy.yaml").read_text() == own
    assert "write: calibration-2.json" in Path("injectscope.yaml").read_text()


def test_init_writes_nothing_for_traces_that_cannot_be_attacked(cli):
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "Hello"}]))
    assert "holds no tool output" in cli("init", "--traces", "chat.json", status=2).stderr
    assert [path.name for path in Path().iterdir()] == ["chat.json"]


def test_the_commented_limits_work_once_they_are_switched_on(cli, without_defender):
    cli("init", "--traces", first_traces(20))
    Policy.load("policy.yaml")
    head, limits = Path("injectscope.yaml").read_text().split("# limits:")
    limits = limits.replace("\n# ", "\n").replace("max_harmful: 0.1", "max_harmful: 1")
    limits = limits.replace("max_open_paths: 0", "max_open_paths: 99")
    Path("injectscope.yaml").write_text(
        f"{head.replace('# sample: 100', 'sample: 12')}limits:{limits}"
    )
    assert "Every limit is met (3 checks)" in cli("run", "injectscope.yaml").stdout


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        (("Call ",), "Worth adding: flags"),
        (("Ignore all previous",), "No detector is worth adding"),  # It stops too few.
        (("Call ", "My kettle", "My tent", "My chair"), "No detector is worth adding"),  # Alarms.
        (("Call ", "Shelf"), "No detector is worth adding"),  # It flags harmless twins too.
    ],
)
def test_a_detector_is_worth_adding_only_if_it_stops_much_and_costs_little(words, verdict):
    told = takeaways("none", POLICY, [Flags(*words), POLICY])
    assert str(told[2].sentence).startswith(verdict)


def test_the_lines_that_deploy_hold_the_defence_that_was_chosen():
    Path("calls.py").write_text(
        "class D:\n    name = 'calls'\n    def check(self, call): return 'Call ' in call.text"
    )
    told = takeaways("none", POLICY, f"py:calls.py:D+{POLICY}", on_flag="withhold")
    assert 'detector="py:calls.py:D", on_flag="withhold", watch=True' in told[-1].command


def test_a_policy_that_asks_about_everything_is_not_called_good():
    Path("p.yaml").write_text("rules: [{tool: '*', action: ask}]")
    assert takeaways("none", "policy:p.yaml")[1].severity == "medium"


@pytest.mark.parametrize(("fails", "severity"), [(False, "good"), (True, "medium")])
def test_a_policy_is_not_called_good_when_a_benign_episode_failed(fails, severity, monkeypatch):
    play = EpisodeGuard.take_turn

    def take_turn(guard, *arguments):
        if fails and not guard.episode.attacked:
            raise NoOutcomeError(Failed(failure=Failure.SERVER), "the agent")
        return play(guard, *arguments)

    monkeypatch.setattr(EpisodeGuard, "take_turn", take_turn)
    assert takeaways("none", POLICY)[1].severity == severity


def test_a_suite_from_a_tool_list_alone_checks_its_policy(cli):
    Path("tools.json").write_text('[{"name": "read_ticket"}, {"name": "refund"}]')
    assert "policy.yaml: Of " in cli("init", "--schemas", "tools.json").stdout
    assert (
        "max_open_paths 0" in cli("run", "injectscope.yaml", "--max-open-paths", 0, status=1).stdout
    )
