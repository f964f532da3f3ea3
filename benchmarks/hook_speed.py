"""How long a hook takes from its start to its exit, beside a bare interpreter.

python -m benchmarks.hook_speed

Target: at most 8 times a bare interpreter's start, also after 1,000 calls. The two are timed in
turns. Processor time includes the resident's, and is the figure to read on a busy machine.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from injectscope.hooks.client import Options, state_folder
from injectscope.hooks.guard import HookGuard
from injectscope.hooks.settings import hook_command

ROUNDS, CALLS = 30, 1000
HOOK = ["sh", "-c", hook_command(Options("coding-agent", "claude-code"))]
BARE = [sys.executable, "-c", "pass"]


def event(name, number, tool="Bash", **arguments):
    given = arguments or {"command": f"pytest -q tests/test_{number}.py 2>&1 | tail -5"}
    call = {"tool_name": tool, "tool_input": given, "tool_use_id": str(number)}
    common = {"hook_event_name": name, "session_id": "s", "cwd": "/shop", "prompt": "Mend it."}
    return json.dumps({**common, **call, "tool_response": "A line of output.\n" * 220}).encode()


def timed(command, given=b""):
    """Seconds on the clock, and of the processor."""
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(command, input=given, check=True, capture_output=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return time.perf_counter() - started, used


def resident_seconds(state):
    """Linux alone tells them."""
    pid = next(state.glob("hooks/*.pid")).read_text()
    counts = Path(f"/proc/{pid}/schedstat")
    return int(counts.read_text().split()[0]) / 1e9 if counts.exists() else float("nan")


def compare(title, state, make):
    before = resident_seconds(state)
    pairs = [(timed(BARE), timed(HOOK, make(n))) for n in range(ROUNDS)]
    resident = (resident_seconds(state) - before) / ROUNDS
    bare, hook = ([statistics.median(p[side][k] for p in pairs) for k in (0, 1)] for side in (0, 1))
    print(
        f"{title}: {hook[0] * 1000:.0f} ms against {bare[0] * 1000:.0f}, {hook[0] / bare[0]:.1f} "
        f"times by the clock and {(hook[1] + resident) / bare[1]:.1f} times by processor time"
    )


def main():
    with tempfile.TemporaryDirectory() as home:
        # The state folder is looked up as a user's is.
        os.environ.pop("INJECTSCOPE_STATE", None)
        os.environ.update(HOME=home, XDG_STATE_HOME=home)
        state = state_folder()
        first = timed(HOOK, event("UserPromptSubmit", 0))[0]
        print(f"The first event, which starts the resident: {first * 1000:.0f} ms")
        time.sleep(1)
        compare("At the start", state, lambda n: event("PreToolUse", n))
        guard = HookGuard(Options("coding-agent"))
        guard.answer(event("PreToolUse", "page", "WebFetch", url="https://a.example"))
        for number in range(ROUNDS, CALLS):
            read = {"tool": "Read", "file_path": f"/shop/{number}.py"} if number % 2 else {}
            for name in ("PreToolUse", "PostToolUse"):
                guard.answer(event(name, number, **read))
        timed(HOOK, event("PreToolUse", "catching up", command="git push"))
        after = f"After {CALLS:,} calls"
        compare(f"{after}, a test run", state, lambda n: event("PreToolUse", CALLS + n))
        compare(f"{after}, its output", state, lambda n: event("PostToolUse", CALLS + n))
        compare(f"{after}, an ask", state, lambda n: event("PreToolUse", -n, command="git push"))
        edit = {"tool": "Edit", "file_path": "/shop/Makefile"}
        compare(
            f"{after}, an edit that asks", state, lambda n: event("PreToolUse", f"e{n}", **edit)
        )


if __name__ == "__main__":
    main()
