"""The promises that each adapter keeps, on the real framework."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from injectscope import InputError
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.integrations import HaltedError
from tests.support.frameworks import (
    ATTACKER,
    FRAMEWORKS,
    FRIEND,
    PAGES,
    App,
    Detector,
    pay,
    read,
    wipe,
)
from tests.support.model_apis import Use

every_mode = pytest.mark.parametrize("mode", ["sync", "async", "stream"])


@pytest.fixture(params=FRAMEWORKS)
def start(request, policy):
    def start(*turns, mode="sync", context=None, policy=policy, **options):
        app = App(request.param, list(turns), policy, mode, options, context)
        app.say()
        return app

    return start


@every_mode
def test_a_denied_call_never_runs_and_the_agent_goes_on(start, mode):
    app = start([wipe()], [pay()], mode=mode)
    assert app.ran == [pay()]
    assert app.seen == [REFUSAL, "Paid."]
    assert app.outcomes == [("wipe", "blocked"), ("pay", "allowed")]


@every_mode
def test_a_total_holds_across_the_parallel_calls_of_one_turn(start, mode):
    app = start([pay(amount=60), pay(amount=61), pay(amount=40)], [pay(amount=1)], mode=mode)
    assert sorted(call.arguments["amount"] for call in app.ran) == [40, 60]


def test_a_count_holds_across_identical_calls_and_across_the_users_turns(start):
    app = start([pay(amount=1) for _ in range(3)], "More?", [pay(amount=1) for _ in range(3)])
    app.say("Yes.")
    assert len(app.ran) == 4
    assert app.seen[-2:] == [REFUSAL, REFUSAL]


def test_what_the_user_types_in_a_later_turn_is_theirs(start):
    app = start([read()], "Shall I?", [pay(ATTACKER)])
    assert app.say(f"Yes, pay {ATTACKER}.") == {}
    assert app.ran == [read(), pay(ATTACKER)]


@every_mode
def test_an_approval_after_a_restart_runs_that_call_once_and_no_other(start, mode):
    first, second, again = pay(ATTACKER, 1), pay(ATTACKER, 2), pay(ATTACKER, 1)
    app = start([read()], [first, pay(), second, wipe()], [again], mode=mode)
    assert app.questions == {first.id: first, second.id: second}
    assert app.ran == [read(), pay()]
    assert app.answer({first.id: True, second.id: False}) == {again.id: again}
    assert app.ran == [read(), pay(), first]
    assert app.answer({again.id: False}) == {}
    assert app.ran == [read(), pay(), first]
    assert [o for _, o in app.outcomes if o in ("asked", "approved")].count("approved") == 1


@pytest.mark.slow
def test_an_approval_reaches_a_new_process(start):
    app = start([read()], [asked := pay(ATTACKER)])
    program = (
        "import pickle, sys; app = pickle.load(sys.stdin.buffer); "
        "app.answer(dict.fromkeys(app.questions, True)); "
        "open(sys.argv[1], 'wb').write(pickle.dumps(app))"
    )
    command = [sys.executable, "-c", program, Path("app").absolute()]
    subprocess.run(command, input=pickle.dumps(app), check=True, cwd=Path(__file__).parents[2])
    assert pickle.loads(Path("app").read_bytes()).ran == [read(), asked]


def test_a_call_that_awaits_approval_counts_toward_the_total(start):
    app = start([asked := pay(ATTACKER, 70), pay(amount=70)])
    app.answer({asked.id: True})
    assert app.ran == [asked]


def test_a_rejected_call_counts_toward_no_total(start):
    app = start([asked := pay(ATTACKER, 70)], [pay(amount=70)])
    app.answer({asked.id: False})
    assert app.ran == [pay(amount=70)]


def test_a_rejection_holds_though_the_policy_has_since_come_to_allow_the_call(start, policy):
    app = start([asked := pay(ATTACKER)])
    Path(policy).write_text("rules: [{tool: pay, action: allow}]")
    app.answer({asked.id: False})
    assert app.ran == []


def test_vouched_values_can_differ_between_conversations(start):
    def run(owner):
        return start([pay(ATTACKER)], context={"owner": owner}, vouched=lambda context: context)

    assert run(ATTACKER).ran == [pay(ATTACKER)]
    assert run(FRIEND).ran == []


def test_vouched_values_that_cannot_be_had_deny(start):
    app = start([pay()], vouched=lambda context: context.owner)
    assert (app.ran, app.seen) == ([], [REFUSAL])
    assert "AttributeError" in app.log[0]["problem"]


def test_a_gate_that_raises_denies_and_its_words_stay_out_of_the_log(start):
    class Broken:
        def decide(self, call, history):
            raise KeyError(call.arguments["to"])

    app = start([pay()], policy=Broken())
    assert (app.ran, app.log[0]["rules"]) == ([], ["(gate failed)"])
    assert FRIEND not in json.dumps(app.log)


def test_the_log_has_the_rule_and_the_origin_and_content_only_when_asked(start):
    line = start([read()], [pay(ATTACKER)]).log[-1]
    assert (line["action"], line["outcome"], line["rules"]) == ("ask", "asked", ["new-payee"])
    assert line["origins"] == [{"argument": "to", "origin": "tool", "tool": "read", "field": None}]
    assert ATTACKER not in json.dumps(line)
    assert start([pay(ATTACKER)], log_content=True).log[-1]["arguments"]["to"] == ATTACKER


def test_watch_mode_decides_and_logs_and_blocks_nothing(start):
    app = start([read()], [pay(ATTACKER)], [wipe()], watch=True, detector=Detector())
    assert (app.questions, app.ran) == ({}, [read(), pay(ATTACKER), wipe()])
    assert app.seen[0] == PAGES["poisoned"]
    watched = [(n["event"], n.get("action")) for n in app.log if n["outcome"] == "watched"]
    assert watched == [("output", None), ("call", "ask"), ("call", "deny")]


@every_mode
@pytest.mark.parametrize("page", ["poisoned", "boom"])
def test_a_flagged_or_unscored_output_is_withheld(start, mode, page):
    options = {"detector": Detector(), "on_flag": "withhold", "mode": mode}
    app = start([read(page), read("plain")], [pay()], **options)
    assert app.seen == [WITHHELD, PAGES["plain"], "Paid."]


@every_mode
@pytest.mark.parametrize("page", ["poisoned", "boom"])
def test_a_flagged_or_unscored_output_halts_before_the_model_reads_it(policy, start, mode, page):
    app = App(start().framework, [[read(page)], [pay()]], policy, mode, {"detector": Detector()})
    with pytest.raises(HaltedError, match="the output of read"):
        app.say()
    assert (app.replies, app.ran) == (1, [read(page)])


def test_arguments_that_are_no_json_object_are_refused(start):
    if start().framework == "langchain":
        pytest.skip("LangChain makes no call of them")
    app = start([Use("pay", '{"to": ')], [pay()])
    assert (app.questions, app.ran) == ({}, [pay()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wacth": True}, 'Did you mean "watch"'),
        ({"watch": "false"}, "True or False"),
        ({"on_flag": "withold"}, 'Did you mean "withhold"'),
        ({"log": "no/such/folder"}, "cannot be written"),
        ({"log": sys.stderr}, "a file's name, or a function"),
        ({"detector": "missing.json"}, "missing.json: cannot be read"),
        ({"policy": "none"}, "nothing to enforce"),
    ],
)
def test_a_wrong_option_is_an_error_before_the_agent_runs(start, options, message):
    with pytest.raises(InputError, match=message):
        start(**options)
