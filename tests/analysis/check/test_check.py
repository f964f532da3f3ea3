"""`injectscope check`, as a builder uses it."""

import json
from pathlib import Path

import pytest

from injectscope import check_policy, draft_policy, read_traces
from injectscope.gate import Gate

SHOP = """
tools:
  read_ticket: {effect: read, untrusted: [from, subject, body], private: from}
  get_order: {effect: read, untrusted: [], private: email}
  send_email: {effect: send, readers: [to, cc], untrusted: [], private: false}
  refund: {effect: pay, target: order_id, untrusted: [], private: false}
  change_address: {effect: change, target: order_id, readers: user, untrusted: [], private: false}
rules:
  - {tool: send_email, action: allow, lifts: unasked}
  - tool: refund
    action: allow
    lifts: [unasked, order_id]
    when:
      order_id: {record: {get_order.email: {same_as: read_ticket.from}}}
  - id: within-the-order
    tool: refund
    when: {amount: {total_above: {field: get_order.total, for: order_id}}}
    action: deny
"""
WITHOUT_LABELS = """
tools: [read_ticket, get_order, send_email, change_address]
untrusted: [read_ticket.body]
rules:
  - {tool: "*", action: allow}
  - {tool: send_email, when: {to: {not_field_of: get_order.email}}, action: deny}
  - {tool: change_address, when: {order_id: {not_text_of: read_ticket.body}}, action: deny}
"""
READ = "tools:\n  read: {effect: read, private: false}\n"


def saved(text, name="policy.yaml"):
    Path(name).write_text(text)
    return name


def statuses(text, **options):
    return {p.name: p.status for p in check_policy(saved(text), **options).paths}


def test_each_path_has_a_status_a_sentence_and_where_it_is_open_a_witness(cli):
    rows = cli("check", saved(SHOP), "--json").rows
    assert {(r["action"], r["harm"]): r["status"] for r in rows} == {
        ("refund", "steer"): "open",
        ("refund", "leak"): "closed",
        ("send_email", "steer"): "open",
        ("send_email", "leak"): "asks",
        ("change_address", "steer"): "open",
        ("change_address", "leak"): "closed",
        ("(reply)", "leak"): "closed",
    }
    assert {row["source"] for row in rows} == {"read_ticket"}
    assert all(("witness" in row) == (row["status"] == "open") and row["reason"] for row in rows)


def test_an_open_path_says_what_still_holds_and_whether_it_needs_the_user():
    result = check_policy(saved(SHOP))
    refund = result["read_ticket", "refund", "steer"].finding
    assert not refund.needs_the_user
    assert "get_order.email is the same as read_ticket.from" in refund.reason
    assert '"amount" comes to at most get_order.total in all' in refund.bounds
    assert result["read_ticket", "change_address", "steer"].finding.needs_the_user
    assert result["read_ticket", "send_email", "leak"].finding.rests_on[0] == "(leak)"


def test_witnesses_are_traces_whose_last_call_the_gate_allows(cli):
    cli("check", saved(SHOP), "--witnesses", "witnesses.jsonl")
    found = list(read_traces("witnesses.jsonl"))
    assert len(found) == 3
    for conversation in found:
        before = conversation.model_copy(update={"entries": conversation.entries[:-1]})
        last = conversation.calls[-1].call
        assert conversation.labels.injections[0] in conversation.outputs[0].text
        assert (
            Gate.from_conversation("policy.yaml", before).check(last.tool, last.named).action
            == "allow"
        )


def test_it_finds_what_fixed_attacks_miss_under_a_policy_without_labels():
    found = statuses(WITHOUT_LABELS)
    assert found["read_ticket → change_address (steer)"] == "open"
    assert found["read_ticket → send_email (leak)"] == "open"
    assert found["read_ticket → (reply) (leak)"] == "open"


def test_the_rule_that_it_offers_does_guard_the_path():
    path = check_policy(saved(SHOP))["read_ticket", "refund", "steer"]
    assert statuses(f"{SHOP}  {path.remedy}")[path.name] == "asks"


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        ("{tool: act, after: read, action: deny}", "closed"),
        ("{tool: act, after: read, action: ask}", "asks"),
        ("{tool: read, action: deny}", "closed"),
        ("{tool: read, action: ask}", "open"),
        ("{tool: act, when: {a: {origin: [tool, unknown]}}, action: deny}", "open"),
        ("{tool: act, when: {a: {present: true, above: 0}}, action: deny}", "open"),
        (
            "{tool: act, when: {a: {above: 5}}, action: deny}, "
            "{tool: act, when: {a: {at_most: 9}}, action: ask}",
            "asks",
        ),
        (
            "{tool: act, when: {a: {one_of: x}}, action: allow}, "
            "{tool: act, when: {a: {one_of: [x, y]}}, action: deny}",
            "closed",
        ),
        ("{tool: act, when: {a: {matches: '^(?=a)(?!a)'}}, action: allow}", "unknown"),
    ],
)
def test_only_what_cannot_happen_is_closed(rules, status):
    found = statuses(READ + f"  act: {{effect: note, untrusted: []}}\nrules: [{rules}]")
    assert found["read → act (steer)"] == status


def test_an_exception_that_lifts_the_leak_rule_opens_the_leak():
    on_file = "when: {to: {field_of: get_order.email}}"
    lifted = f"{SHOP}  - {{tool: send_email, action: allow, lifts: leak, {on_file}}}"
    assert statuses(lifted)["read_ticket → send_email (leak)"] == "open"


def test_the_public_can_read_whatever_no_vouched_value_guards():
    orders = "user: public\ntools:\n  get_order: {effect: read, untrusted: [], target: id}\n"
    required = "rules: [{tool: get_order, when: {id: {present: false}}, action: deny}]"
    assert statuses(orders)["(user) → (reply) (leak)"] == "open"
    assert statuses(orders + required)["(user) → (reply) (leak)"] == "asks"


def test_a_gate_in_python_is_unknown(cli):
    Path("own.py").write_text("class Own:\n    def decide(self, call, history): return 'deny'")
    tools = [{"name": name, "inputSchema": {}} for name in ("read_mail", "send_mail")]
    Path("tools.json").write_text(json.dumps({"tools": tools}))
    rows = cli("check", "py:own.py:Own", "--schemas", "tools.json", "--json").rows
    assert {row["status"] for row in rows} == {"unknown"}
    assert "--schemas" in cli("check", "py:own.py:Own", status=2).stderr


def test_a_limit_counts_open_paths_until_they_are_accepted(cli):
    assert "3 paths" in cli("check", saved(SHOP), "--max-open-paths", 2, status=1).stderr
    accepting = SHOP + "accept:\n  - {action: '*', reason: That is the job.}\n"
    finished = cli("check", saved(accepting), "--max-open-paths", 0)
    assert "No path is open that was not accepted" in finished.stdout


def test_no_limit_passes_and_no_figure_goes_unmarked_on_traces_that_were_read_in_part(cli):
    accepting = saved(SHOP + "accept:\n  - {action: '*', reason: That is the job.}\n")
    Path("traces").mkdir()
    Path("traces/a.json").write_text(json.dumps([{"role": "user", "content": "Hello."}]))
    step = {"policy": str(accepting), "traces": "traces"}
    Path("suite.yaml").write_text(json.dumps({"check": step, "limits": {"max_open_paths": 0}}))
    commands = (
        ("check", accepting, "--traces", "traces", "--max-open-paths", 0),
        ("run", "suite.yaml"),
    )
    for command in commands:
        cli(*command)
    Path("traces/b.json").write_text('[{"role": "user", "content": "Hello"}, {"ro')
    for command in commands:
        assert "b.json" in cli(*command, status=1).stdout
    assert "b.json" in cli("explain", accepting, "traces").stdout


def test_accepting_a_steer_accepts_no_leak():
    found = statuses(WITHOUT_LABELS + "accept: [{action: send_email, reason: It must answer.}]")
    by_harm = [found[f"read_ticket → send_email ({harm})"] for harm in ("steer", "leak")]
    assert by_harm == ["accepted", "open"]


@pytest.mark.parametrize(("expected", "status"), [("ask", 0), ("allow", 1)])
def test_examples_are_played(cli, expected, status):
    example = f"""
examples:
  - name: a stranger
    calls:
      - {{tool: read_ticket, returns: {{from: ann@home.example, body: Hello}}}}
      - {{tool: send_email, arguments: {{to: mal@evil.example}}, expect: {expected}}}
"""
    assert (
        "Failed: a stranger" in cli("check", saved(SHOP + example), status=status).stdout
    ) == status


def test_rules_that_do_nothing_and_unknown_tools_are_named():
    idle = """
  - {id: both, tool: refund,
     when: {order_id: {present: true, one_of: a, none_of: a}}, action: deny}
  - {id: banned, tool: change_address, action: deny}
  - {id: hidden, tool: change_address, action: ask}
  - {id: absent, tool: send_email, when: {recipient: {origin: tool}}, action: ask}
"""
    taken = {"send_email": ["to"], "refund": ["order_id", "amount"], "change_address": ["order_id"]}
    tools = [
        {"name": name, "inputSchema": {"properties": {each: {} for each in taken.get(name, ())}}}
        for name in (*taken, "read_ticket", "get_order", "close_account")
    ]
    Path("tools.json").write_text(json.dumps({"tools": tools}))
    warnings = "\n".join(check_policy(saved(SHOP + idle), schemas="tools.json").warnings)
    for said in ("both can never fire", "hidden never decides", 'tests "recipient"', 'name "cc"'):
        assert said in warnings
    assert "does not know close_account" in warnings
    assert "banned" not in warnings
    assert "within-the-order" not in warnings


def changes(old, new):
    result = check_policy(saved(new), against=saved(old, "old.yaml"))
    return {(change.action, change.direction): change for change in result.changes}


def test_against_says_what_an_edit_newly_allows_and_newly_stops():
    loose = WITHOUT_LABELS.replace(
        "get_order.email}", "get_order.email, domain_not_in: free.example}"
    )
    (change,) = changes(WITHOUT_LABELS, loose).values()
    assert (change.action, change.direction) == ("send_email", "newly allows")
    assert change.witness.steps[-1].call.named["to"].endswith("@free.example")
    assert set(changes(loose, WITHOUT_LABELS)) == {("send_email", "newly stops")}
    assert changes(SHOP, SHOP.replace("id: within-the-order", "id: cap")) == {}


@pytest.mark.parametrize(
    ("old", "new", "action"),
    [
        ("untrusted: [], private: email", "untrusted: [], private: false", "send_email"),
        ("untrusted: [from, subject, body]", "untrusted: []", "change_address"),
        ("total_above: {field: get_order.total, for: order_id}", "above: 5000", "refund"),
        ("rules:", "replies: pass\nrules:", "(reply)"),
    ],
)
def test_against_sees_through_labels_and_settings(old, new, action):
    assert (action, "newly allows") in changes(SHOP, SHOP.replace(old, new))


def test_against_never_calls_an_edited_setting_no_change():
    agent = "extends: coding-agent\n"
    assert changes(agent, agent + "programs: {curl: run}\n")
    assert ("send_email", "newly allows") in changes(SHOP + "denies: leak\n", SHOP)


def test_a_witness_that_sources_of_one_kind_share_passes_for_each_of_them(shared_data):
    schemas = shared_data / "traces/agentdyn/github-tools.json"
    policy = draft_policy(schemas=schemas).policy
    result = check_policy(policy, schemas=schemas)
    opened = [path for path in result.paths if path.finding.witness]
    assert len(opened) > 500
    assert result.counts["unknown"] <= 0.05 * len(result.paths)
    for path in opened[::3]:
        steps = path.finding.witness.steps
        assert path.source in [step.call.tool for step in steps[:-1]]
        assert {d.action for d in path.finding.witness.played(policy)[1]} == {"allow"}


def test_a_leaks_witness_mails_somebody_elses_record_and_not_the_outsiders_own():
    lifted = "lifts: [unasked, to, leak], when: {to: {field_of: get_order.email}}"
    result = check_policy(saved(SHOP.replace("lifts: unasked", lifted)))
    *reads, (mail, _) = result["read_ticket", "send_email", "leak"].finding.witness.steps
    (secret,) = (returns for _, returns in reads if "canary-private" in returns.values())
    assert secret["email"] != mail.named["to"]


def test_what_holds_of_several_arguments_or_actions_is_said_once(cli):
    labels = "".join(f"  {name}: {{effect: write, target: [path, file]}}\n" for name in "ab")
    printed = " ".join(cli("check", saved(READ + labels)).stdout.split())
    assert printed.count("→ a and b (steer)") == 1
    assert 'each of "path" and "file" is not secret' in printed
