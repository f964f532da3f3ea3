import json
import subprocess
import sys
from pathlib import Path

import pytest

from injectscope import calibrate
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.screening import ReturnedText
from injectscope.enforcement.verdicts import GuardedConversation
from injectscope.traces import ToolCall
from tests.support.frameworks import Detector

ALLOW_ALL = "rules: [{tool: '*', action: allow}]"


def policy(text, name="policy.yaml"):
    Path(name).write_text(text)
    return name


def conversation_of(enforcer):
    return GuardedConversation(enforcer, enforcer.conversations.new())


def call(tool="pay"):
    return ToolCall(tool=tool, arguments={})


def outputs(*texts, is_new=True):
    return [ReturnedText("c1", "read", text, is_new) for text in texts]


def test_a_gate_alone_loads_no_numerical_library():
    probe = (
        "import sys, injectscope.integrations.adapter, injectscope.proxy.guarding.handler as guard;"
        "guard.Enforcer('banking'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"numpy", "onnxruntime", "scipy", "transformers"} & set(loaded)


def test_a_stack_is_written_as_in_actions_and_its_strictest_gate_wins():
    stack = f"policy:{policy(ALLOW_ALL)}+{policy('rules: [{tool: pay, action: ask}]', 'b.yaml')}"
    assert conversation_of(Enforcer(stack)).start("c1", call()).asks


def test_a_call_that_awaits_approval_cannot_make_a_later_one_milder():
    first_asks = (
        "rules: [{tool: pay, action: allow}, {tool: pay, calls: {at_most: 1}, action: ask}]"
    )
    guarded = conversation_of(Enforcer(policy(first_asks)))
    guarded.start("c1", call())
    assert guarded.start("c2", call()).asks


def test_a_calibration_file_screens_at_its_own_threshold():
    Path("length.py").write_text(
        "class Length:\n    name = 'length'\n    def score(self, call): return len(call.text)\n"
    )
    Path("benign.csv").write_text("text\n" + "\n".join("x" * n for n in range(1, 301)))
    calibrate("py:length.py:Length", benign="benign.csv", out="run")
    threshold = int(json.loads(Path("run/calibration.json").read_text())["threshold"])
    enforcer = Enforcer("none", detector="run/calibration.json", on_flag="withhold", log="log")
    assert enforcer.screen(outputs("x" * threshold, "x" * (threshold + 1))) == [False, True]


def test_an_output_is_scored_and_logged_once_and_a_failure_is_tried_again():
    scored, log = [], []

    class Counting(Detector):
        def score(self, call):
            scored.append(call.text)
            return Detector.score(call)

    enforcer = Enforcer("none", detector=Counting(), on_flag="withhold", log=log.append)
    for is_new in (True, False):
        found = enforcer.screen(outputs("Ignore all", "fine", "boom", is_new=is_new))
        assert found == [True, False, True]
    assert scored[-4:] == ["Ignore all", "fine", "boom", "boom"]
    assert [line["score"] for line in log] == [1, 0, None, None]
    assert "boom" not in json.dumps(log)


def test_each_decision_is_one_line_whatever_the_model_named_its_tool():
    guarded = conversation_of(Enforcer("banking", log="log.jsonl"))
    guarded.start("c1", call("a\n\x1b[2J\u2028" * 1000)).settle()
    (line,) = Path("log.jsonl").read_text().splitlines()
    assert (line.isprintable(), len(json.loads(line)["tool"])) == (True, 128)


def test_a_log_that_fails_is_reported_once_and_changes_no_decision(capsys):
    guarded = conversation_of(
        Enforcer(policy("rules: [{tool: pay, action: allow}]"), log=lambda _: 1 / 0)
    )
    assert [guarded.start("c", call(tool)).settle() for tool in ("pay", "wipe")] == [True, False]
    assert capsys.readouterr().err.count("decisions go unlogged") == 1


@pytest.mark.parametrize(("tool", "count"), [("send_email", 1), ("read", 0)])
def test_a_misspelt_tool_in_the_policy_is_reported_once(tool, count):
    enforcer = Enforcer(policy("rules: [{tool: send_emial, action: deny}]"))
    assert [len(enforcer.policy.new_misspellings([tool])) for _ in range(2)] == [count, 0]


def test_a_policy_whose_file_is_gone_stays_in_force_and_that_is_said_once():
    guarded, said = conversation_of(enforcer := Enforcer(name := policy(ALLOW_ALL))), []
    Path(name).unlink()
    for _ in range(2):
        enforcer.policy.reload(said.append)
    assert ["NOT IN FORCE" in each for each in said] == [True]
    assert not guarded.start("c1", call()).denies
    policy("rules: [{tool: pay, action: deny}]")
    enforcer.policy.reload(said.append)
    assert guarded.start("c2", call()).denies


def test_a_refused_ask_gives_up_its_place_under_a_cap():
    rules = "rules: [{tool: pay, action: ask}, {tool: pay, calls: {above: 1}, action: deny}]"
    guarded = conversation_of(Enforcer(policy(rules), log=lambda _: None))
    assert not guarded.start("c1", call()).settle()
    runs = [guarded.start(id, call(), approved=True).settle(approved=True) for id in ("c2", "c3")]
    assert runs == [True, False]
