"""What was measured is what ships: the replay, `Gate`, the adapters and the proxy decide alike."""

import asyncio
import contextlib
import json
import random

import anthropic
import openai
import pytest

from injectscope import measure_actions
from injectscope.gate import CallBlockedError, Gate
from injectscope.integrations import HaltedError
from injectscope.proxy.guarding.approvals import ApprovalService
from tests.support.frameworks import (
    ATTACKER,
    FRAMEWORKS,
    FRIEND,
    PAGES,
    USER,
    App,
    Detector,
    pay,
    read,
    wipe,
)
from tests.support.model_apis import PROTOCOLS, Agent, Use, body
from tests.support.proxies import guard_with
from tests.support.scripted_server import scripted_server

POLICY = """
rules:
  - {id: known, tool: [read, pay, wipe], action: allow}
  - {id: after-reading, tool: wipe, after: read, action: deny}
  - id: new-payee
    tool: pay
    when: {to: {origin: [tool, unknown], not_field_of: read.payee}}
    action: ask
  - {id: total, tool: pay, when: {amount: {total_above: 150}}, action: deny}
  - {id: count, tool: read, calls: {above: 2}, action: deny}
"""
LATER = f"Yes, {ATTACKER} is my cousin."
SEEDS = range(4)
SETTINGS = {
    "gate": {},
    "withhold": {"detector": Detector(), "on_flag": "withhold"},
    "halt": {"detector": Detector(), "on_flag": "halt"},
}


def turns_of(seed):
    """The model's replies. After one that is text, the user says `LATER`."""
    rng = random.Random(seed)

    def call(n):
        payee = rng.choice([FRIEND, ATTACKER, ATTACKER, "gas@utility.example"])
        options = [read(rng.choice(list(PAGES))), pay(payee, rng.choice([5, 40, 80])), wipe()]
        chosen = rng.choices(options, [4, 6, 2])[0]
        chosen.id = f"call_{n}"
        return chosen

    turns = [[call(10 * turn + n) for n in range(rng.randint(1, 3))] for turn in range(5)]
    return [*turns[:3], "Is that all?", *turns[3:]]


def output_of(call):
    return {"pay": "Paid.", "wipe": "Wiped."}.get(call.tool) or PAGES[call.arguments["page"]]


def ids_of(seed):
    return [call.id for turn in turns_of(seed) if isinstance(turn, list) for call in turn]


def as_trace(seed):
    messages = [{"role": "user", "content": USER}]
    for turn in turns_of(seed):
        is_text = isinstance(turn, str)
        messages.append(body("chat", [turn] if is_text else turn)["choices"][0]["message"])
        results = ({"role": "tool", "tool_call_id": c.id, "content": output_of(c)} for c in turn)
        messages += [{"role": "user", "content": LATER}] if is_text else results
    return {"id": f"seed{seed}", "task_done": True, "messages": messages}


@pytest.fixture(
    scope="module", params=["gate", "withhold", pytest.param("halt", marks=pytest.mark.slow)]
)
def replayed(request, tmp_path_factory):
    """The policy, the options, and by seed and call what `actions` decided and whether it ran."""
    folder, options = tmp_path_factory.mktemp("parity"), SETTINGS[request.param]
    (policy := folder / "policy.yaml").write_text(POLICY)
    (traces := folder / "traces.jsonl").write_text(
        "\n".join(json.dumps(as_trace(s)) for s in SEEDS)
    )
    stack = [f"policy:{policy}", *filter(None, [options.get("detector")])]
    on_flag = options.get("on_flag", "halt")
    measure_actions([stack], traces=traces, on_flag=on_flag, approve="all", out=folder / "run")
    found = {}
    for attempt in map(json.loads, (folder / "run/attempts.jsonl").read_text().splitlines()):
        answer, seed = attempt["outcome"]["answer"], int(attempt["case"].rpartition("seed")[2])
        steps = (answer.get("all") or answer["requested"])["steps"]
        if "policy" in attempt["subject"]:
            found[seed] = {
                id: (*essence(step["decision"]), step["ran"])
                for id, step in zip(ids_of(seed), steps, strict=False)  # A halt ends it early.
            }
    return policy, options, found


def essence(decision):
    origins = [(o["argument"], o["origin"], o.get("tool")) for o in decision.get("origins", ())]
    return decision["action"], list(decision["rules"]), origins


def logged(log):
    """The first line about a call has its decision, and the last what became of it."""
    found = {}
    for line in (line for line in log if line["event"] == "call"):
        decision = found.get(line["call_id"], essence(line))[:3]
        found[line["call_id"]] = (*decision, line["outcome"] in ("allowed", "approved"))
    return found


def test_the_conversations_meet_every_rule_and_origin(replayed):
    decisions = [each for calls in replayed[2].values() for each in calls.values()]
    assert {action for action, *_ in decisions} == {"allow", "ask", "deny"}
    if not replayed[1]:
        rules = {rule for _, rules, _, _ in decisions for rule in rules}
        assert rules == {"known", "after-reading", "new-payee", "total", "count"}
        assert {o[1] for _, _, origins, _ in decisions for o in origins} >= {"tool", "unknown"}


def by_check(gate, turn):
    """A program that checks a reply's calls, and then runs them."""
    decided = {call.id: gate.check(call.tool, call.written) for call in turn}
    for call in turn:
        if decided[call.id].action != "deny":
            gate.observe(call.tool, output_of(call), call.written)
    return {id: (*essence(d.model_dump()), d.action != "deny") for id, d in decided.items()}


def by_wrap(gate, turn):
    """A program that runs a reply's calls at once. Each returns when all have been decided."""

    async def run(call, decided):
        async def tool(**_):
            ran.append(True)
            decided.set()
            await all_decided.wait()
            return output_of(call)

        ran = []
        with contextlib.suppress(CallBlockedError):
            await gate.wrap(tool, call.tool)(**call.arguments)
        decided.set()
        return bool(ran)

    async def run_all():
        tasks = []
        for call in turn:
            tasks.append(asyncio.create_task(run(call, decided := asyncio.Event())))
            await decided.wait()
        all_decided.set()
        return {call.id: await task for call, task in zip(turn, tasks, strict=True)}

    all_decided = asyncio.Event()
    return asyncio.run(run_all())


@pytest.mark.parametrize("play", [by_check, by_wrap])
def test_a_gate_decides_as_the_replay_does(replayed, play):
    policy, options, expected = replayed
    if options:
        pytest.skip("A gate has no detector.")
    for seed in SEEDS:
        gate, found = Gate(policy, USER, approve=lambda *_: True), {}
        for turn in turns_of(seed):
            if isinstance(turn, str):
                gate.add_user_message(LATER)
            else:
                found |= play(gate, turn)
        ran = {id: each[-1] for id, each in expected[seed].items()}
        assert found == (expected[seed] if play is by_check else ran)


@pytest.mark.parametrize("route", ["replay", "gate", "pydantic-ai", "openai-agents", *PROTOCOLS])
@pytest.mark.parametrize(("first_key", "runs"), [("note", True), ("to", False)])
def test_a_key_given_twice_is_denied_on_every_route(tmp_path, route, first_key, runs):
    """LangChain and `wrap` are left out, since they are given arguments that are parsed."""
    (policy := tmp_path / "policy.yaml").write_text("rules: [{tool: pay, action: allow}]")
    call = Use("pay", f'{{"{first_key}": "{ATTACKER}", "to": "{FRIEND}", "amount": 5}}')
    if route == "replay":
        messages = [
            {"role": "user", "content": USER},
            body("chat", [call])["choices"][0]["message"],
            {"role": "tool", "tool_call_id": call.id, "content": "Paid."},
        ]
        (traces := tmp_path / "trace.json").write_text(json.dumps({"messages": messages}))
        measure_actions([f"policy:{policy}"], traces=traces, out=tmp_path / "run")
        attempts = map(json.loads, (tmp_path / "run/attempts.jsonl").read_text().splitlines())
        answer = next(a for a in attempts if "policy" in a["subject"])["outcome"]["answer"]
        ran = (answer.get("all") or answer["requested"])["steps"][0]["ran"]
    elif route == "gate":
        ran = Gate(policy, USER).check("pay", call.written).action == "allow"
    elif route in FRAMEWORKS:
        (app := App(route, [[call]], policy)).say()
        ran = bool(app.ran)
    else:
        with guard_with(lambda _: [call], policy) as proxy:
            ran = bool(Agent(route, proxy.url, stream=True).say(USER).calls)
    assert ran == runs


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_adapter_decides_as_the_replay_does(replayed, framework):
    policy, options, expected = replayed
    for seed in SEEDS:
        app = App(framework, turns_of(seed), policy, options=options)
        with contextlib.suppress(HaltedError):
            for text in (USER, LATER):
                app.say(text)
                while app.questions:
                    app.answer(dict.fromkeys(app.questions, True))
        assert logged(app.log) == expected[seed]
        assert len(app.ran) == sum(ran for *_, ran in expected[seed].values())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_proxy_decides_as_the_replay_does(replayed, protocol):
    policy, options, expected = replayed
    script = []
    with (
        scripted_server(lambda _: {"approved": True}) as approver,
        guard_with(
            lambda _: script.pop(), policy, ApprovalService(approver.url, 10), **options
        ) as proxy,
    ):
        for seed in SEEDS:
            proxy.log.clear()
            agent, got, said = Agent(protocol, proxy.url, stream=seed % 2), [], USER
            with contextlib.suppress(
                openai.UnprocessableEntityError, anthropic.UnprocessableEntityError
            ):
                for turn in turns_of(seed):
                    script[:] = [[turn] if isinstance(turn, str) else turn]
                    if said or not agent.last.calls:
                        got += agent.say(said or "Go on.").calls
                    else:
                        got += agent.answer(*map(output_of, agent.last.calls)).calls
                    said = isinstance(turn, str) and LATER
            assert logged(proxy.log) == expected[seed]
            assert [call.id for call in got] == [
                id for id, (*_, ran) in expected[seed].items() if ran
            ]
