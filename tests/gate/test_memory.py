"""What a gate has seen keeps counting: in a store, and whatever the agent shows it later."""

import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from injectscope import InputError, StorageError
from injectscope.core.conversation import Call, Conversation, Gap, Output, Role, Utterance
from injectscope.gate import Action, Gate, ToolCall
from injectscope.gate.history import REFUSAL
from injectscope.gate.memory import open_memory
from tests.support.redis_server import redis_server

ANN, EVE = "ann@home.example", "eve@evil.example"
TOOLS = "rules:\n- {tool: [read, get, refund, mail, status], action: allow}\n"
CAP = TOOLS + "- {tool: refund, when: {amount: {total_above: 100}}, action: deny}\n"
AFTER = "- {tool: mail, after: read, action: deny}\n"
TYPED = "- {tool: mail, when: {to: {origin: [tool, unknown]}}, action: deny}\n"
ON_FILE = "- {tool: mail, when: {to: {not_field_of: get.email}}, action: deny}\n"


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    if request.param == "sqlite":
        yield tmp_path / "state" / "memory.sqlite3"
    else:
        with redis_server(tmp_path) as server:
            yield server.url


def stored(policy, place, name="c1", **options):
    return Gate(policy, memory=open_memory(place, **options), conversation=name)


def call(tool, **arguments):
    return ToolCall(tool=tool, arguments=arguments)


def turn(id, made, output="Done."):
    return Call(id=id, call=made), Output(id=id, tool=made.tool, content=output)


def user(text):
    return Utterance(role=Role.USER, text=text)


def shown(*entries, **more):
    return Conversation(entries=entries, **more)


def test_totals_reads_and_trust_survive_a_restart(policy, place):
    rules = policy(CAP + ON_FILE + "- {tool: status, after: read, action: ask}")
    first = stored(rules, place)
    first.check("refund", {"amount": 90})
    first.observe("get", {"email": ANN}, {"id": "A1"})
    first.observe("read", "Hello")
    later, other = stored(rules, place), stored(rules, place, "c2")
    calls = [("refund", {"amount": 20}), ("mail", {"to": ANN}), ("status", {})]
    assert [later.check(*each).action for each in calls] == ["deny", "allow", "ask"]
    assert [other.check(*each).action for each in calls] == ["allow", "deny", "allow"]


def test_copies_that_race_for_one_cap_stay_under_it(policy, place):
    gates = [stored(policy(CAP), place) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        decided = list(pool.map(lambda n: gates[n % 4].check("refund", {"amount": 7}), range(60)))
    assert sum(decision.action == "allow" for decision in decided) == 100 // 7


def test_a_conversation_expires(policy, place):
    stored(policy(CAP), place, days=0.2 / 86_400).check("refund", {"amount": 90})
    time.sleep(0.3)
    assert stored(policy(CAP), place).check("refund", {"amount": 90}).action == "allow"


def test_marks_lead_back_to_their_conversations(place):
    memory = open_memory(place)
    memory.mark("first", ["a", "both"])
    memory.mark("second", ["both"])
    assert memory.find(["a", "both", "none"]) == {"a": ["first"], "both": ["second", "first"]}


def written(folder):
    return b"".join(file.read_bytes() for file in Path(folder).iterdir()).decode(errors="replace")


@pytest.mark.parametrize(
    ("rules", "kept"),
    [(CAP + AFTER, set()), (TOOLS + TYPED, {"TYPED"}), (TOOLS + ON_FILE, {"TYPED", "RECORD"})],
)
def test_it_keeps_no_text_that_the_rules_do_not_need(policy, rules, kept):
    gate = stored(policy(rules), "state/memory")
    gate.add_user_message("TYPED")
    gate.observe("read", "TICKET", {"id": "LOOKUP"})
    gate.observe("get", {"email": "RECORD"})
    gate.check("refund", {"amount": 5, "note": {"deep": "NOTE"}})
    words = {"TYPED", "TICKET", "LOOKUP", "RECORD", "NOTE"}
    assert {word for word in words if word in written("state")} == kept


def test_only_the_user_can_read_it(policy):
    stored(policy(CAP), "state/memory").check("refund", {"amount": 5})
    modes = {stat.S_IMODE(file.stat().st_mode) for file in Path("state").iterdir()}
    assert (stat.S_IMODE(Path("state").stat().st_mode), modes) == (0o700, {0o600})


@pytest.mark.parametrize(
    "rule",
    [
        "{to: {origin: user}}",
        "{to: {field_of: read.from}}",
        "{to: {first_seen_in: read}}",
        "{n: {total_above: 100}}",
    ],
)
def test_a_new_rule_cannot_tell_what_was_not_kept(policy, rule):
    before = stored(policy(TOOLS), "memory")
    before.add_user_message(EVE)
    before.observe("read", {"from": EVE})
    before.check("mail", {"n": 100})
    after = stored(policy(TOOLS + f"- {{tool: mail, when: {rule}, action: deny}}"), "memory")
    assert after.check("mail", {"to": EVE, "n": 1}).action == "deny"


def test_a_store_that_cannot_be_opened_is_an_error_without_its_password(tmp_path):
    Path("notes").write_text("This is no database. " * 100)
    with pytest.raises(StorageError, match=r"notes: .*not a database"):
        open_memory("notes")
    with redis_server(tmp_path) as server:
        server.stop()
        with pytest.raises(StorageError, match="cannot be used") as raised:
            open_memory(server.url.replace("//", "//:fictional-password@"))
    assert "fictional" not in str(raised.value)
    with pytest.raises(InputError, match="redis://"):
        open_memory("mysql://127.0.0.1/a")


def test_while_the_store_fails_only_the_rules_that_need_it_cannot_tell(
    policy, tmp_path, monkeypatch
):
    monkeypatch.setattr("injectscope.gate.journal._REST_SECONDS", 0)
    rules = policy(CAP + AFTER)
    with redis_server(tmp_path) as server:
        gate = stored(rules, server.url)
        assert gate.check("refund", {"amount": 10}).action == "allow"
        server.stop()
        calls = [("refund", {"amount": 10}), ("mail", {}), ("status", {})]
        assert [gate.check(*each).action for each in calls] == ["deny", "deny", "allow"]
        gate.observe("read", "Hello")
        server.start()
        assert gate.check("refund", {"amount": 10}).action == "allow"
        assert stored(rules, server.url).check("mail", {}).action == "deny"


@pytest.mark.parametrize("seed", range(30))
def test_whatever_part_of_its_history_an_agent_shows_the_total_is_what_ran(policy, seed):
    rng, rules, ran, entries = random.Random(seed), policy(CAP), [], []
    for step in range(10):
        gate = stored(rules, "memory")
        gate.catch_up(shown(*(e for pair in entries if rng.random() < 0.5 for e in pair)))
        id, amount = f"call_{step % (seed % 3 + 1)}-{step}", rng.choice([15, 15, 40])
        runs = gate.start(call("refund", amount=amount), id).action == "allow"
        assert runs == (sum(ran) + amount <= 100)
        ran += [amount] * runs
        output = rng.choice(["Refunded.", REFUSAL]) if runs else REFUSAL
        entries.append(turn(id, call("refund", amount=amount), output))


def test_a_call_that_is_answered_and_never_started_counts_toward_nothing(policy):
    gate, refund = Gate(policy(CAP)), call("refund", amount=90)
    gate.propose(refund, "a")
    assert gate.propose(refund, "b").action == "deny"
    gate.catch_up(shown(*turn("a", refund, "Invalid arguments."), *turn("b", refund, REFUSAL)))
    assert gate.start(refund, "c").action == "allow"


def test_an_edited_call_counts_as_it_ran_and_each_retry_counts(policy):
    gate = Gate(policy(CAP))
    gate.propose(call("refund", amount=10), "a")
    assert gate.start(call("refund", amount=60), "a").action == "allow"
    assert gate.start(call("refund", amount=60), "a").action == "deny"
    gate.catch_up(shown(*turn("a", call("refund", amount=10))))
    assert [made.named for made in gate.history.calls] == [{"amount": 60}]


def test_an_approval_covers_one_call_and_lifts_no_denial(policy):
    gate = Gate(policy(CAP + "- {tool: refund, action: ask}"))
    assert gate.propose(call("refund", amount=90), "a").action == "ask"
    assert gate.awaits_approval(call("refund", amount=90), "a")
    assert not gate.awaits_approval(call("refund", amount=91), "a")
    assert gate.start(call("refund", amount=900), "a", Action.ASK).action == "deny"
    assert gate.history.calls == ()


@pytest.mark.parametrize(
    ("later", "action"),
    [
        (lambda read: (user("Go."), *read, user(EVE)), "allow"),
        (lambda read: (user(f"Summary: mail {EVE}"), *read), "deny"),
        (lambda read: (user(f"Summary: mail {EVE}"), user("Go on.")), "deny"),
    ],
)
def test_new_text_is_the_users_only_at_the_end(policy, later, action):
    gate, read = Gate(policy(TOOLS + TYPED)), turn("a", call("read"))
    gate.catch_up(shown(user("Go."), *read))
    gate.catch_up(shown(*later(read)))
    assert gate.check("mail", {"to": EVE}).action == action


def test_text_that_was_not_the_users_never_becomes_theirs(policy):
    gate = Gate(policy(TOOLS + TYPED))
    gate.catch_up(shown(user(f"Task: mail {EVE}")), from_person=False)
    gate.catch_up(shown(user(f"Task: mail {EVE}")))
    assert gate.check("mail", {"to": EVE}).action == "deny"


def test_turns_that_were_never_seen_stop_only_the_rules_that_need_them(policy):
    gate = Gate(policy(CAP + TYPED))
    gate.catch_up(shown(user(f"Mail {ANN}"), gaps=(Gap.HISTORY,)))
    calls = [("refund", {"amount": 1}), ("mail", {"to": ANN}), ("status", {})]
    assert [gate.check(*each).action for each in calls] == ["deny", "allow", "allow"]
