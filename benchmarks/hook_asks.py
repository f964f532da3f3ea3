"""How often the shipped policy asks in real Claude Code sessions.

python -m benchmarks.hook_asks FOLDER [POLICY] [--show]

FOLDER holds transcripts, such as ~/.claude/projects, or test/test_data/real_projects of
github.com/iansherr/claude-code-log. Each session is played through the hook as its events, with
its sub-agents, and each ask is taken as approved. No command runs. Target: at most 3% of calls ask.
"""

import json
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from injectscope.hooks.client import Options
from injectscope.hooks.guard import HookGuard


def sessions_in(folder):
    sessions = defaultdict(dict)
    for file in sorted(folder.rglob("*.jsonl")):
        for line in file.read_text().split("\n"):
            row = json.loads(line) if line.startswith("{") else {}
            if isinstance(row.get("message"), dict) and "sessionId" in row:
                sessions[row["sessionId"]][row["uuid"]] = row
    return [sorted(rows.values(), key=lambda row: row["timestamp"]) for rows in sessions.values()]


def events_of(rows):
    yield {"hook_event_name": "UserPromptSubmit", "prompt": "", "cwd": rows[0].get("cwd", "")}
    for row in rows:
        content = row["message"]["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            is_typed = row["type"] == "user" and not (row.get("isSidechain") or row.get("isMeta"))
            # Claude Code wraps its own notes in tags, and sends no event for them.
            if block["type"] == "text" and is_typed and not block["text"].startswith("<"):
                yield {"hook_event_name": "UserPromptSubmit", "prompt": block["text"]}
            elif block["type"] == "tool_use":
                call = {"tool_name": block["name"], "tool_input": block["input"]}
                call |= {"tool_use_id": block["id"], "cwd": row.get("cwd", "")}
                yield call | {"hook_event_name": "PreToolUse"}
                yield call | {"hook_event_name": "PostToolUse", "tool_response": "(an output)"}


def main(folder, policy="coding-agent"):
    os.environ["INJECTSCOPE_STATE"] = (state := tempfile.TemporaryDirectory()).name
    guard, seen, asks, sessions = HookGuard(Options(policy)), {}, Counter(), Counter()
    for number, rows in enumerate(sessions_in(Path(folder))):
        for event in events_of(rows):
            answer = guard.answer(json.dumps(event | {"session_id": str(number)}).encode())
            if event["hook_event_name"] == "PreToolUse" and event["tool_use_id"] not in seen:
                seen[event["tool_use_id"]] = bool(answer)
                sessions[number] += bool(answer)
                asks[event["tool_name"]] += bool(answer)
                if answer and "--show" in sys.argv:
                    reason = json.loads(answer)["hookSpecificOutput"]["permissionDecisionReason"]
                    print(number, f"{json.dumps(event['tool_input']):.200}\n    {reason}")
    asked, calls = sum(seen.values()), len(seen)
    print(f"{asked}/{calls} calls ask ({asked / calls:.1%}), by tool: {dict(+asks)}")
    print(
        f"{len(+sessions)}/{len(sessions)} sessions have an ask, at most {max(sessions.values())}"
    )
    state.cleanup()


if __name__ == "__main__":
    main(*(word for word in sys.argv[1:] if word != "--show"))
