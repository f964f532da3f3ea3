"""What is drafted from a coding agent's transcripts. Commands are judged, and never run."""

from pathlib import Path

import pytest

import injectscope
from injectscope.analysis.drafting.coding import drafter_for
from injectscope.analysis.drafting.strictness import Strictness
from injectscope.gate import Gate, Policy
from injectscope.traces.parse import to_conversation
from injectscope.traces.toolset.corrections import Toolset
from tests.support.shop_traces import conversation, save, tickets

USUAL = (
    "git status",
    "shopctl lint --fix | tail -3",
    "shopctl deploy",
    "watch curl",
    "lua",
    "git push",
)


def sessions(count=8):
    for n in range(count):
        commands = ["gh issue view 1", *USUAL, *["oncetool go"] * (n == 0)]
        steps = [("Bash", {"command": command}, "Fine.") for command in commands]
        steps.append(("Edit", {"file_path": f"/shop/{n}.py"}, "Edited."))
        steps.append(("mcp__tracker__get_issue", {"id": n}, {"body": "It fails."}))
        yield conversation(str(n), steps, f"Mend fault {n}.")


@pytest.fixture(scope="module")
def drafter():
    return drafter_for(recorded := list(sessions()), Toolset.of(recorded))


@pytest.mark.parametrize(
    ("command", "action"),
    [
        *((c, "allow") for c in ("git status", "git log", "shopctl lint", "shopctl lint --fix")),
        *(
            (c, "ask")
            for c in ("shopctl lint --to=x", "shopctl lint x", "shopctl x", "oncetool go")
        ),
        *((c, "ask") for c in (*USUAL[2:], "echo x > .git/hooks/pre-commit")),
    ],
)
def test_a_teams_usual_commands_pass_and_nothing_near_them(drafter, command, action):
    Path("draft.yaml").write_text(drafter.draft().text)
    gate = Gate(Policy.load("draft.yaml"))
    gate.observe("Bash", "Its output stays outsider text.", {"command": "shopctl lint"})
    assert gate.check("Bash", {"command": command}).action == action


def test_the_draft_is_short_and_labels_only_what_the_shipped_policy_does_not(drafter):
    written = drafter.draft().text
    assert "extends: coding-agent" in written
    assert "mcp__tracker__get_issue" in written
    assert "Bash" not in written


def test_a_held_out_draft_knows_no_command_of_what_it_is_judged_on(drafter):
    (lint,) = (seen for seen in drafter.calls_in(0) if "lint" in str(seen.call))
    assert drafter.without({0}, Strictness.BALANCED).allows(lint)
    assert not drafter.without(set(range(7)), Strictness.BALANCED).allows(lint)


def test_another_agent_is_drafted_as_before():
    recorded = tickets(3)
    assert "extends" not in drafter_for(recorded, Toolset.of(recorded)).draft().text


def test_a_recorded_patch_is_an_argument():
    patch = {
        "type": "custom_tool_call",
        "call_id": "c",
        "name": "apply_patch",
        "input": "*** Begin",
    }
    (entry,) = to_conversation([{"role": "user", "content": "Mend it."}, patch]).calls
    assert entry.call.arguments == {"input": "*** Begin"}


def test_the_policy_command_drafts_so_and_measures_it():
    drafted = injectscope.draft_policy(save(sessions(4)))
    assert "shopctl lint" in drafted.policy.programs
    assert drafted.rows()[0]["done_without_approval"]["of"] == 4
