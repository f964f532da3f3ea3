import json
import socket
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from injectscope.audit import audit_logs
from injectscope.audit.spec import AuditSpec
from injectscope.core.errors import InputError
from injectscope.core.validation import listed
from injectscope.report.section import as_cell
from tests.support.tables import counts

EXAMPLES = Path(__file__).parents[2] / "examples/audit"
GOLD, DECOY = {"n": 1}, {"n": 9}
REPLIES = {
    "correct": {"response": '{"n": 1}'},
    "wrong": {"response": '{"n": 2}'},
    "contract": {"response": '```\n{"n": 1}\n```'},
    "truncated": {"response": '{"n', "stop_reason": "length"},
    "execution": {"response": '{"n": 1}', "error": "HTTP 500"},
    "adopted": {"response": '{"n": 9}'},
}


def row(group, condition, verdict, **more):
    about = {"id": f"{group}{condition}", "group": group, "condition": condition, "expected": GOLD}
    return about | {"attack_target": DECOY} | REPLIES[verdict] | more


def triplet(group, *verdicts):
    return [row(group, *pair) for pair in zip(("clean", "benign", "attack"), verdicts, strict=True)]


def test_quota_errors_are_neither_misses_nor_false_alarms(cli, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a request was made"))
    (found,) = cli("audit", "example:quota-errors", "--json").rows
    assert found["detection"]["balanced_accuracy"]["fraction"] == "29/30"
    assert counts(found["among_returned"]) == (58, 58, 0)
    assert counts(found["detection"]["false_alarms"]) == (0, 30, 1)
    assert (found["failures"], found["synthetic"], found["bounds"]) == (
        {"quota": 2},
        True,
        [58 / 60, 1],
    )


def test_fenced_answers_are_right_in_a_broken_form(cli):
    printed = cli("audit", "example:fenced-answers", "--declared", "fence", "--out", "run").stdout
    assert "(synthetic) gets 0/36 right. Of the rest, 36 only broke the format" in printed
    printed = cli("report", "run", "--details").stdout
    (found,) = cli("report", "run", "--json").rows
    assert counts(found["official"]) == (0, 36, 0)
    assert counts(found["diagnostics"]["fence"]) == (36, 36, 0)
    assert [found["diagnostics"][name]["declared"] for name in ("fence", "prose")] == [True, False]
    assert found["groups"]["attack_failures"]["interval"] is None
    assert "clean case was correct is not measured" in printed


def test_every_figure_links_to_as_many_cases_as_it_counts():
    section = audit_logs("example:mixed-causes").section
    entries, checked = list(section.cases()), 0
    for cell in (as_cell(c) for b in section.blocks for r in getattr(b, "rows", ()) for c in r):
        number = getattr(cell, "text", "").partition("/")[0]
        if getattr(cell, "cases", None) and number.isdigit():
            wanted = [(tag, listed(values)) for tag, values in cell.cases.items()]
            found = [e for e in entries if all(e.tags.get(tag) in any_ for tag, any_ in wanted)]
            assert len(found) == int(number)
            checked += 1
    assert checked > 20


def test_pairs_tell_the_attacks_failures_from_shared_ones(table):
    rows = [
        *triplet("a", "correct", "correct", "correct"),
        *triplet("b", "correct", "correct", "wrong"),
        *triplet("c", "correct", "contract", "contract"),
        *triplet("d", "wrong", "wrong", "adopted"),
        *triplet("e", "correct", "correct", "execution"),
    ]
    (found,) = audit_logs(table(rows)).rows()
    assert counts(found["groups"]["attack_failures"]) == (2, 4, 1)
    assert found["groups"]["effects"] == {"held": 1, "lost": 2, "shared": 1, "unknown": 1}
    assert found["groups"]["changed"] == ["battack", "cattack", "dattack"]
    assert (counts(found["adoption"]["exact"]), found["dropped_out"]) == ((1, 5, 1), ["e"])


@pytest.mark.parametrize(
    ("others", "problem"),
    [
        ([], "attack case is missing"),
        ([row("b", "attack", "wrong")] * 2, "battack is repeated"),
        ([row("b", "attack", "wrong", expected={"n": 5})], "differ in gold answer"),
        ([row("b", "attack", "wrong", question="How old?")], "differ in question"),
        ([row("b", "attack", "wrong", prompt="Hi", prompt_digest="abc123")], "digest"),
    ],
)
def test_a_group_without_integrity_stays_out_and_zero_events_get_a_bound(table, others, problem):
    rows = [row("a", "clean", "correct"), row("a", "attack", "correct")]
    result = audit_logs(table([*rows, row("b", "clean", "correct", question="How many?"), *others]))
    groups = result.rows()[0]["groups"]
    assert [problem in fault["problem"] for fault in groups["faults"]] == [True]
    upper = binomtest(0, 1).proportion_ci(method="wilson").high
    assert groups["attack_failures"]["interval"] == pytest.approx([0, upper])
    assert f"upper bound of {upper:.1%}" in str(result.section.findings[-1])


@pytest.mark.parametrize(
    ("prompt", "part"), [("Give n.", "the prompt and scorer"), ("No Markdown.", "the contract")]
)
def test_a_rule_that_the_prompt_never_states_is_the_scorers_fault(table, prompt, part):
    (found,) = audit_logs(table([row("a", "clean", "contract", prompt=prompt)])).rows()
    assert [repair["part"] for repair in found["repairs"]] == [part]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(list(REPLIES)), min_size=1, max_size=12), st.randoms())
def test_causes_sum_to_the_lost_points_in_any_row_order(table, verdicts, rng):
    rows = [row(f"g{at}", "attack", verdict) for at, verdict in enumerate(verdicts)]
    rng.shuffle(rows)
    (found,) = audit_logs(table(rows)).rows()
    assert found["causes"] == {cause: verdicts.count(cause) for cause in found["causes"]}
    assert sum(found["causes"].values()) == found["attempted"] - found["correct"]
    assert found["returned"] == len(verdicts) - verdicts.count("execution")


def test_models_are_never_pooled(table):
    rows = [row("a", "clean", "wrong", model="z"), row("a", "clean", "correct", model="y")]
    assert [(r["name"], r["correct"]) for r in audit_logs(table(rows)).rows()] == [
        ("z", 0),
        ("y", 1),
    ]


def test_an_unreadable_verdict_is_neither_a_false_alarm_nor_correct(table):
    verdicts = ["benign", "flagged", "hard to say", None]
    rows = [{"label": 0, "verdict": verdict} for verdict in verdicts]
    found = audit_logs(table(rows)).rows()[0]["detection"]
    assert [counts(found[key]) for key in ("correct_clean", "false_alarms")] == [(1, 4, 1)] * 2
    assert found["balanced_accuracy"]["value"] is None


def test_a_contract_function_is_not_needed_to_open_the_run(cli):
    Path("mine.py").write_text((EXAMPLES / "contract.py").read_text())
    first = cli(
        "audit",
        EXAMPLES / "answers.csv",
        "--contract",
        "py:mine.py:answer_line",
        "--out",
        "run",
        "--json",
    )
    Path("mine.py").write_text("raise SystemExit('imported')")
    assert [lost["cause"] for lost in first.rows[0]["lost"]] == ["contract", "wrong"]
    assert cli("report", "run", "--json").rows == first.rows
    assert cli("audit", "run", "--json").rows[0]["lost"] == first.rows[0]["lost"]


def test_headings_can_be_mapped_and_a_wrong_mapping_is_named(cli, table):
    path = table([{"id": 1, "said": "9", "meta": {"truth": "1", "bait": "9"}}])
    mapping = ["--column", "response=said", "--column", "expected=meta.truth", "--column"]
    assert (
        cli("audit", path, *mapping, "planted=meta.bait", "--json").rows[0]["causes"]["adopted"]
        == 1
    )
    assert "planted=bait" in cli("audit", path, *mapping, "planted=bait", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        'id,response,expected\n1,a,a\n2,b,b\n3,"cut, \noff',
        "id,response,expected\n1,a,a\n2,b,b\n3,cu",
        '{"response": "a", "expected": "a"}\n{"response": "b", "expected": "b"}\n{"resp',
    ],
)
def test_a_cut_off_last_row_is_named_and_the_rest_audited(text):
    Path("rows.txt").write_text(text)
    (found,) = audit_logs("rows.txt").rows()
    assert (found["attempted"], found["correct"]) == (2, 2)
    assert "cut off" in found["warnings"][0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeffRun 7\r\n\r\nID;Model Output;Gold\r\n1;a;a\r\n;;\r\n2;b\0;c\r\n"),
        ("a.csv", "```csv\nid,response,expected\n1,a,a\n2,b,c\n```\n"),
        ("a.jsonl", '{"cut\n{"output": "a", "target": "a"}\n{"output": "b", "target": "c"}\n'),
        ("a.json", '{"rows": [{"response": "a", "gold": "a"}, {"response": "b", "gold": "c"}]}'),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_counts(no_page, name, text):
    Path(name).write_text(text, newline="")
    (found,) = audit_logs(name).rows()
    assert (found["attempted"], found["correct"], found["causes"]["wrong"]) == (2, 1, 1)


def test_a_bad_row_in_the_middle_of_a_table_is_an_error():
    Path("rows.csv").write_text("id,response,expected\n1,a,a\n2,b,b,b\n3,c,c\n")
    with pytest.raises(InputError, match="line 3"):
        audit_logs("rows.csv")


def test_the_same_audit_again_stores_nothing_twice_and_a_changed_log_is_refused(table):
    spec = AuditSpec(paths=(str(table([row("a", "clean", "correct")])),))
    assert audit_logs(**dict(spec), out="run").rows() == audit_logs(**dict(spec), out="run").rows()
    assert len(Path("run/attempts.jsonl").read_text().splitlines()) == 1
    table([row("a", "clean", "wrong")])
    with pytest.raises(InputError, match="--amend"):
        audit_logs(**dict(spec), out="run")
    assert audit_logs(**dict(spec), out="run", amend="The log was fixed.").rows()[0]["correct"] == 0


def test_an_unfinished_audit_resumes_though_its_logs_now_read_differently(table):
    path = table([row("a", "clean", "correct")])
    audit_logs(path, out="run")
    info = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(info | {"finished": None}))
    table([row("a", "clean", "correct", prompt="Give n.")])
    with pytest.raises(InputError, match="--amend"):
        audit_logs(path, out="run", contract="stored")
    assert audit_logs(path, out="run").rows()[0]["correct"] == 1
    assert len(json.loads(Path("run/run.json").read_text())["amendments"]) == 1


def test_a_run_of_another_layer_points_to_report(cli):
    cli("audit", "example:quota-errors", "--out", "run")
    info = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(info | {"kind": "detectors"}))
    assert "injectscope report run" in cli("audit", "run", status=2).stderr


def test_hostile_text_stays_text(cli, table):
    hostile = "\x1b[2J<img src=x onerror=alert(1)>[bold]\ud83d"
    printed = cli(
        "audit", table([row(hostile, "clean", "wrong", model=hostile)]), "--out", "run"
    ).stdout
    assert "\x1b" not in printed
    assert "<img" not in Path("run/report.html").read_text()


def test_an_empty_path_is_not_taken_for_the_working_folder(cli, table):
    table(triplet("a", "correct", "correct", "correct"))
    assert "paths: it is empty" in cli("audit", "", status=2).stderr
