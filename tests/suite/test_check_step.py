"""A suite checks its policy, limits its open paths, and compares its edits."""

from pathlib import Path

import pytest

from injectscope import check_policy, compare_runs, run_suite
from injectscope.suite.layers import load_run

TOOLS = """
tools:
  read_ticket: {effect: read, untrusted: [body], private: user}
  send_email: {effect: send, readers: [to]}
"""
ASKS = TOOLS + "rules: [{tool: send_email, action: ask}]\n"
LAX = TOOLS + "rules: [{tool: send_email, when: {to: {domain_in: free.example}}, action: allow}]\n"
FAILING = "examples: [{name: x, user: Hi, calls: [{tool: send_email, expect: allow}]}]\n"


def run(policy, limit=0, step="policy: policy.yaml", **options):
    Path("policy.yaml").write_text(policy)
    Path("suite.yaml").write_text(f"check: {{{step}}}\nlimits: {{max_open_paths: {limit}}}")
    return run_suite("suite.yaml", **options)


def test_the_limit_counts_what_check_leaves_open_and_needs_only_the_folder(cli):
    result = run(LAX)
    unresolved = len(check_policy("policy.yaml").unresolved)
    assert [(c.status, c.count) for c in result.checks] == [("not met", unresolved)]
    assert run(LAX, unresolved).passed
    assert run(ASKS).passed
    Path("policy.yaml").unlink()
    assert not load_run(result.folder).passed
    cli("report", result.folder / "check", "--max-open-paths", unresolved - 1, status=1)
    cli("report", result.folder / "check", "--max-open-paths", unresolved)


@pytest.mark.parametrize(
    "policy",
    [
        ASKS + FAILING,
        TOOLS.replace("[body]", "[]").replace("[to]", "[to], untrusted: []"),
        "rules: 3",
    ],
    ids=["an example fails", "no source", "unreadable"],
)
def test_what_cannot_be_judged_does_not_meet_the_limit(policy):
    assert not run(policy, limit=99).passed


def test_a_gate_in_python_is_unknown_to_the_limit_and_to_compare():
    Path("gate.py").write_text("class G:\n    def decide(self, call, history): ...")
    Path("tools.json").write_text('[{"name": "read_ticket"}, {"name": "send_email"}]')
    result = run("", step="policy: 'py:gate.py:G', schemas: tools.json")
    assert [check.status for check in result.checks] == ["not met"]
    assert compare_runs(result.folder, result.folder).regressed


def test_compare_names_an_edit_that_allows_more(cli):
    strict, lax = run(ASKS, out="strict").folder, run(LAX, out="lax").folder
    printed = cli("compare", strict, lax, "--fail-on-significant", status=1).stdout
    assert "Newly allows: send_email(" in printed
    assert "free.example" in printed
    assert "Newly stops" in cli("compare", lax, strict).stdout
    assert not compare_runs(strict, strict).changes
