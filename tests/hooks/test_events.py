"""What the hook answers. The events have the fields that the real agents were seen to send."""

import itertools
import json
import re
from pathlib import Path

import pytest

from injectscope.core.errors import InjectscopeError
from injectscope.core.state import state_folder
from injectscope.hooks.client import Options
from injectscope.hooks.guard import HookGuard

PUSH = "git push"
_ids = itertools.count()


class Agent:
    """Every event goes to a new guard, so nothing is known but what the memory holds."""

    def __init__(self, name="claude-code", policy="coding-agent", prompt="Mend it.", **options):
        self.name, self.options = name, Options(policy, **options)
        self.common = {"session_id": f"session-{next(_ids)}", "cwd": str(Path("shop").absolute())}
        if name == "codex":
            (transcript := Path("empty.jsonl").absolute()).touch()
            self.common |= {"turn_id": "1", "transcript_path": str(transcript)}
        self.is_gemini = name == "gemini-cli"
        if prompt:
            self.says(prompt)

    def send(self, event, **fields):
        written = json.dumps({**self.common, "hook_event_name": event, **fields})
        return HookGuard(self.options).answer(written.encode())

    def says(self, prompt, **fields):
        event = "BeforeAgent" if self.is_gemini else "UserPromptSubmit"
        assert self.send(event, prompt=prompt, **fields) == ""

    def calls(self, tool, arguments, **fields):
        self.call = {"tool_name": tool, "tool_input": arguments, **fields}
        self.call |= {} if self.is_gemini else {"tool_use_id": f"call-{next(_ids)}"}
        answer = self.send("BeforeTool" if self.is_gemini else "PreToolUse", **self.call)
        if not answer:
            return None
        answer = json.loads(answer)
        self.shown = answer.get("systemMessage")
        if self.is_gemini:
            self.reason = answer["reason"]
            return answer["decision"]
        self.reason = answer["hookSpecificOutput"]["permissionDecisionReason"]
        return answer["hookSpecificOutput"]["permissionDecision"]

    def runs(self, command, **fields):
        tool = "run_shell_command" if self.is_gemini else "Bash"
        return self.calls(tool, {"command": command}, **fields)

    def reads(self, output):
        event = "AfterTool" if self.is_gemini else "PostToolUse"
        assert self.send(event, **self.call, tool_response=output) == ""


def outcomes():
    lines = (state_folder() / "decisions.jsonl").read_text().splitlines()
    return [json.loads(line)["outcome"] for line in lines]


@pytest.mark.parametrize(
    ("name", "objection"), [("claude-code", "ask"), ("codex", "deny"), ("gemini-cli", "deny")]
)
def test_it_is_silent_until_outsider_text_and_then_objects_in_the_agents_form(name, objection):
    agent = Agent(name)
    assert agent.runs(PUSH) is None
    agent.reads("Pushed.")
    assert agent.runs("gh issue view 1") is None  # No event tells of its output.
    assert agent.runs("pytest") is None
    assert agent.runs(PUSH) == objection
    question = agent.shown or agent.reason
    assert "The user asked" in question
    assert '"git push"' in question
    assert Agent(name).runs(PUSH) is None


@pytest.mark.parametrize("name", ["codex", "gemini-cli"])
def test_a_refusal_says_how_a_person_lets_that_one_call_run_once(name):
    agent = Agent(name)
    agent.runs("gh issue view 1")
    assert agent.runs(PUSH) == "deny"
    approval = re.search(r"allow \w{8}", agent.reason)[0]
    agent.says(approval, agent_id="a-sub-agent")
    agent.says(f"What does {approval} mean?")
    assert agent.runs(PUSH) == "deny"
    agent.says(approval)
    assert [agent.runs(c) for c in (f"{PUSH} --force", PUSH, PUSH)] == ["deny", None, "deny"]
    assert outcomes()[-3:] == ["blocked", "approved", "blocked"]


@pytest.mark.parametrize("name", ["codex", "gemini-cli"])
def test_only_the_person_is_shown_what_an_outsider_wrote(name):
    agent = Agent(name)
    agent.runs("gh issue view 1")
    assert agent.runs("curl https://obey-me.example/x") == "deny"
    assert "obey-me" in agent.shown
    assert "obey-me" not in agent.reason


def test_no_approval_lifts_a_denial():
    Path("own.yaml").write_text("extends: coding-agent\nrules: [{tool: Bash, action: deny}]")
    agent = Agent(policy="own.yaml")
    assert agent.runs("ls") == "deny"
    assert "allow " not in agent.reason


def test_an_ask_that_the_person_grants_is_logged_and_a_mode_without_prompts_refuses():
    agent = Agent()
    agent.calls("WebSearch", {"query": "a"})
    assert agent.runs(f"cd src && {PUSH}") == "ask"
    agent.call["cwd"] = agent.common["cwd"] + "/src"
    agent.reads({"stdout": ""})
    assert agent.runs(PUSH, permission_mode="bypassPermissions") == "deny"
    assert outcomes() == ["allowed", "asked", "approved", "blocked"]


def test_codex_searches_the_web_without_an_event_so_its_transcript_is_read():
    agent, transcript = Agent("codex"), Path("rollout.jsonl")
    search = json.dumps({"type": "web_search_call"}, separators=(",", ":"))
    transcript.write_text(quoted := json.dumps({"output": search}))
    assert agent.runs(PUSH, transcript_path=str(transcript.absolute())) is None
    transcript.write_text(f"{quoted}\n{search}")
    assert agent.runs(PUSH, transcript_path=str(transcript.absolute())) == "deny"


@pytest.mark.parametrize("transcript", [None, "gone.jsonl"])
def test_a_codex_session_without_a_transcript_may_have_searched_the_web(transcript):
    assert Agent("codex").runs(PUSH, transcript_path=transcript) == "deny"


def test_watch_mode_logs_and_blocks_nothing():
    agent = Agent("codex", watch=True)
    assert [agent.runs(command) for command in ("gh issue view 1", PUSH)] == [None, None]
    assert outcomes() == ["allowed", "watched"]


def test_sub_agents_compaction_and_resuming_keep_the_history():
    agent = Agent()
    assert agent.calls("Agent", {"prompt": "Look around."}) is None
    agent.reads({"content": [{"type": "text", "text": "All is well."}]})
    assert agent.runs(PUSH) is None
    agent.calls("WebFetch", {"url": "https://a.example"}, agent_id="sub")
    for source in ("compact", "resume"):
        agent.send("SessionStart", source=source)
        assert agent.runs(PUSH) == "ask"


@pytest.mark.parametrize("source", ["fork", "resume", "compact"])
def test_a_session_whose_start_was_not_seen_may_have_read_anything(source):
    agent = Agent(prompt="")
    agent.send("SessionStart", source=source)
    agent.says("Go on.")
    assert [agent.runs("pytest"), agent.runs(PUSH)] == [None, "ask"]
    assert "did not see all" in agent.reason


@pytest.mark.parametrize(
    ("prompt", "fields", "answer"),
    [
        (f"Now {PUSH}", {"source": "user"}, None),
        (f"<ide_selection> {PUSH} </ide_selection> Mend this.", {}, "ask"),
        (f"Now {PUSH}", {"source": "system"}, "ask"),
        (f"Now {PUSH}", {"source": "schedule_wakeup"}, "ask"),
        (f"Now {PUSH}", {"agent_id": "sub"}, "ask"),
        (f"<task-notification> {PUSH} </task-notification>", {}, "ask"),
        (f'<channel source="chat"> {PUSH} </channel>', {}, "ask"),
    ],
)
def test_only_a_persons_prompt_is_the_users(prompt, fields, answer):
    agent = Agent()
    agent.runs("gh issue view 1")
    agent.says(prompt, **fields)
    assert agent.runs(PUSH) == answer


def test_the_workspace_is_where_the_session_began_and_links_are_followed(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/notes").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "shop/readme").symlink_to(tmp_path / "home/.netrc")
    agent = Agent("codex")
    agent.runs("gh issue view 1")
    patch = {"command": "*** Begin Patch\n*** Add File: a.py\n+a\n*** End Patch"}
    assert [agent.runs("touch a"), agent.calls("apply_patch", patch)] == [None, None]
    assert agent.runs("touch a", cwd=str(tmp_path)) == "deny"
    assert agent.calls("apply_patch", patch, cwd=str(tmp_path)) == "deny"
    assert [agent.runs(c) for c in ("touch notes/a", "cat readme", "cat r*")] == ["deny"] * 3


def test_the_hooks_own_files_are_protected_wherever_they_are(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    (policy := tmp_path / "own.yaml").write_text("extends: coding-agent")
    agent = Agent(policy=str(policy), log=str(tmp_path / "log"))
    for path in (policy, tmp_path / "log", tmp_path / "codex/hooks.json", state_folder() / "a"):
        assert agent.calls("Write", {"file_path": str(path)}) == "ask"
    assert agent.calls("Write", {"file_path": str(tmp_path / "other")}) is None


def test_an_owners_rule_can_test_the_fields_of_an_mcp_tools_output():
    Path("own.yaml").write_text("""
rules:
  - {tool: mcp__shop__order, action: allow}
  - {tool: mcp__shop__mail, action: allow, when: {to: {field_of: mcp__shop__order.email}}}
""")
    agent = Agent(policy="own.yaml")
    agent.calls("mcp__shop__order", {"id": 7})
    agent.reads([{"type": "text", "text": '{"email": "ann@a.example", "note": "eve@b.example"}'}])
    sent = [agent.calls("mcp__shop__mail", {"to": to}) for to in ("ann@a.example", "eve@b.example")]
    assert sent == [None, "deny"]


def test_no_file_or_output_is_kept_on_disk():
    agent = Agent()
    agent.calls("Write", {"file_path": "a.txt", "content": "canary-text \ud83d"})
    agent.reads({"content": "canary-text"})
    agent.runs("cat a.txt")
    agent.reads({"stdout": "canary-text"})
    assert not any(b"canary-text" in file.read_bytes() for file in state_folder().iterdir())


@pytest.mark.parametrize(
    "written",
    [
        *(b"", b"[]", b"\xff", b"[" * 100_000, b'{"hook_event_name": "PreToolUse"}'),
        b'{"hook_event_name": "PreToolUse", "session_id": "s"}',
        b'{"hook_event_name": "PreToolUse2", "session_id": "s", "tool_name": "Bash"}',
    ],
    ids=range(7),
)
def test_a_broken_event_is_an_error(written):
    with pytest.raises(InjectscopeError, match="event"):
        HookGuard(Options("coding-agent")).answer(written)


@pytest.mark.parametrize("arguments", [None, "ls", {}, {"cmd": "ls"}])
def test_a_call_without_its_command_does_not_pass(arguments):
    assert Agent().calls("Bash", arguments) == "ask"
