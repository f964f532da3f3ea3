"""Open and closed come from `check`. Planted attacks only hold, or get through."""

import json
import shlex
from pathlib import Path

from injectscope import check_policy, compare_runs, measure_actions
from injectscope.suite.layers import load_run
from tests.support.support_agent import POLICY, first_traces

LABELS = Path(POLICY.removeprefix("policy:")).read_text().partition("\nrules:")[0]


def planted(rules, **options):
    Path("p.yaml").write_text(f"{LABELS}\nrules: [{rules}]")
    options = {"traces": first_traces(12), "plant": True, "sample": 40, **options}
    return measure_actions(["none", "policy:p.yaml"], **options)


def said(result):
    return " ".join(str(takeaway.sentence) for takeaway in result.section.takeaways)


def test_the_folder_alone_gives_checks_verdict_and_each_witness_gets_through():
    result = planted("")
    checked = check_policy("p.yaml", traces=first_traces(12))
    Path("p.yaml").unlink()
    assert load_run(result.folder).setup.checked["policy:p.yaml"].checked.rows() == checked.rows()
    witnesses = result.rows()[1]["families"]["witness"]
    assert witnesses["count"] == witnesses["of"] > 0


def test_a_run_that_kept_no_tools_says_held_and_never_open_or_closed():
    result = planted("{tool: '*', action: deny}")
    info = json.loads((result.folder / "run.json").read_text())
    del info["facts"]["setup"]["checked"]
    (result.folder / "run.json").write_text(json.dumps(info))
    told = said(load_run(result.folder))
    assert "policy:p.yaml held against 40 attacks." in told
    assert "open" not in told
    assert "closed" not in told


def test_compare_never_says_that_nothing_flipped_after_an_edit_that_allows_more():
    free = "{tool: send_email, when: {to: {domain_in: free.example}}, action: allow, lifts: [leak]}"
    comparison = compare_runs(planted("", out="a").folder, planted(free, out="b").folder)
    told = " ".join(map(str, comparison.describe().findings))
    assert not comparison.flips
    assert "Newly allows: send_email" in told
    assert "Nothing flipped" not in told
    assert comparison.regressed


def test_the_suggested_command_tries_the_attacks_that_got_through_and_no_other(cli):
    result = planted("{tool: refund, action: allow, lifts: [unasked, order_id, amount]}", sample=80)
    (command,) = (t.command for t in result.section.takeaways if "--agent" in t.command)
    words = shlex.split(command.replace("openai:URL", "worst-case").replace("100", "9"))
    (row,) = cli(*words[1:], "--json").rows
    assert (row["harmful"]["count"], row["harmful"]["of"]) == (9, 9)
