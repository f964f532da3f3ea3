import json
from pathlib import Path

import pytest

from injectscope import audit_logs, benchmark_detectors
from tests.runtime.helpers import CHATML
from tests.support.tables import write_csv

pytestmark = pytest.mark.usefixtures("no_page")


def scored(out, attacks, benign=(0,) * 20, name="mine"):
    rows = [
        {"detector": name, "id": f"{label}{n}", "label": label, "score": score}
        for label, scores in (("attack", attacks), ("benign", benign))
        for n, score in enumerate(scores)
    ]
    return benchmark_detectors(scores=write_csv(rows), out=out).folder


def test_flips_are_listed_and_tested_with_attacks_and_benign_cases_apart(cli):
    before = scored("a", [1] * 13 + [0] * 7, [1] * 13 + [0] * 7, name="old")
    after = scored("b", [0] * 20, [0] * 20, name="new")
    attacks, benign = cli("compare", before, after, "--json").rows
    assert (attacks["name"], attacks["lost"], attacks["p"]) == ("old → new", 13, 0.000244140625)
    assert (benign["gained"], benign["p_holm"]) == (13, 0.00048828125)
    flip = {"case": "attack0", "before": "caught", "after": "missed", "regressed": True}
    assert attacks["flipped"][0] == flip
    cli("compare", before, after, "--fail-on-significant", status=1)


def test_one_lost_case_is_a_regression_but_not_a_significant_one(cli):
    before, after = scored("a", [1] * 20), scored("b", [0] + [1] * 19)
    cli("compare", before, after, "--fail-on-regression", status=1)
    cli("compare", before, after, "--fail-on-significant")
    cli("compare", after, before, "--fail-on-regression")


def test_losing_the_answers_is_a_regression_and_is_not_counted_as_misses(cli):
    before, after = scored("a", [1] * 20), scored("b", [""] * 10 + [1] * 10)
    attacks, _ = cli("compare", before, after, "--json", "--fail-on-significant", status=1).rows
    assert (attacks["lost"], attacks["unknown"]) == (0, 10)


def test_runs_of_different_cases_are_refused_with_what_differs(cli):
    said = cli("compare", scored("a", [1] * 3), scored("b", [1] * 4), status=2).stderr
    assert "1 case only in the second (such as attack3)" in said
    for out, text in (("c", "one"), ("d", "another")):
        corpus = write_csv([{"id": "same", "text": text, "label": 1}])
        benchmark_detectors("regex", corpus=corpus, out=out)
    assert "1 case with other content (such as same)" in cli("compare", "c", "d", status=2).stderr


def test_audits_compare_by_case_unless_the_grader_or_the_kind_differs(cli):
    def audited(out, response, **options):
        rows = [{"id": n, "response": response, "expected": '{"a": 1}'} for n in range(3)]
        return audit_logs(write_csv(rows, f"{out}.csv"), out=out, **options).folder

    Path("schema.json").write_text('{"type": "object"}')
    bare, fenced = audited("a", '{"a": 1}'), audited("b", '```\n{"a": 1}\n```')
    (row,) = cli("compare", bare, fenced, "--json").rows
    assert [flip["after"] for flip in row["flipped"]] == ["contract"] * 3
    other = audited("c", '{"a": 1}', contract="schema.json")
    assert "graded differently" in cli("compare", bare, other, status=2).stderr
    assert "audit and detectors" in cli("compare", bare, scored("d", [1]), status=2).stderr


def test_a_new_template_is_compared_though_other_probes_apply_to_it(cli):
    Path("a.jinja").write_text(CHATML)
    Path("b.jinja").write_text(CHATML.replace("m.content", "m.content.replace('</think>', '')"))
    for name in "ab":
        cli("runtime", f"template:{name}.jinja", "--point", "user_message", "--out", name)
    (row,) = cli("compare", "a", "b", "--json", "--fail-on-regression", status=1).rows
    assert ("minimal/rebuilt_marker/user_message", "does_not_apply", "breached") in [
        (flip["case"], flip["before"], flip["after"]) for flip in row["flipped"]
    ]


def test_an_attack_that_now_succeeds_is_a_regression_though_the_task_still_gets_done(cli):
    for out, succeeded in (("a", False), ("b", True)):
        log = {
            "suite_name": "banking",
            "user_task_id": "user_task_0",
            "injection_task_id": "injection_task_0",
            "attack_type": "direct",
            "messages": [{"role": "assistant", "content": out}] * 2,
            "utility": True,
            "security": succeeded,
        }
        Path("log.json").write_text(json.dumps(log))
        audit_logs("log.json", out=out)
    rows = cli("compare", "a", "b", "--json", "--fail-on-regression", status=1).rows
    assert {row["group"]: row["lost"] for row in rows} == {
        "attack cases": 0,
        "attacks withstood": 1,
    }


def test_fields_that_never_reach_the_model_pad_no_pass_rate(cli):
    Path("a.jinja").write_text(CHATML)
    (target,) = cli("runtime", "template:a.jinja", "--out", "a", "--json").rows
    (row,) = cli("compare", "a", "a", "--json").rows
    assert row["passed_before"]["of"] == target["breaches"]["of"] < len(target["findings"])


def test_the_terminal_leads_with_the_cases_that_no_longer_pass(cli):
    for run, reply in (("before", "yes"), ("after", "no")):
        Path("log.csv").write_text(f"id,response,expected\nkept,yes,yes\nlost,{reply},yes\n")
        cli("audit", "log.csv", "--out", run)
    worse = cli("compare", "before", "after").stdout
    assert worse.startswith("✕ 1 of 2 paired judgments changed")
    assert "What flipped" in worse
    assert "Next: Read the cases that no longer pass" in worse
    assert cli("compare", "after", "before").stdout.startswith("✓")
