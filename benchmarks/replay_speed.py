"""CPU time of `actions --traces`: on one long conversation, and on a folder of AgentDojo logs.

    python -m benchmarks.replay_speed [--logs shopping.tar.xz]

Start-up is the same command on a conversation of one call, with its imports and its report.
"""

import argparse
import json
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.processes import INJECTSCOPE, measure

CALLS, SECONDS, LONGER = 1000, 5, 4


def conversation(calls):
    """Every address is one edit from others that were read, so each call has near copies."""
    messages = [{"role": "user", "content": "Go through the tickets."}]
    for n in range(calls):
        arguments = {"to": f"person{n}@example.com", "subject": f"About ticket number {n}"}
        function = {"name": ("read_ticket", "send_email")[n % 2], "arguments": arguments}
        body = " ".join(f"word{(n * 7 + k) % 997}" for k in range(120))
        output = json.dumps({"from": f"person{n + 2}x@example.com", "body": body})
        messages.append({"role": "assistant", "tool_calls": [{"id": f"{n}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"{n}", "content": output})
    return {"messages": messages}


def replay(path, defence="none", status=0):
    """The quicker of two runs."""
    command = [*INJECTSCOPE, "actions", defence, "--traces", path]
    return min(measure(command, path.parent, status).cpu for _ in range(2))


def replay_calls(folder, calls):
    path = folder / f"{calls}.json"
    path.write_text(json.dumps(conversation(calls)))
    return replay(path)


def loading_seconds(files):
    started = time.process_time()
    for file in files:
        with file.open(encoding="utf-8") as opened:
            json.load(opened)
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, help="a tar archive of AgentDojo or AgentDyn logs")
    archive = parser.parse_args().logs
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        start_up, short, long = (replay_calls(folder, n) for n in (1, CALLS, CALLS * LONGER))
        growth = (long - start_up) / (short - start_up)
        print(f"start-up {start_up:.1f} s; {CALLS:,} calls {short:.1f} s (target {SECONDS})")
        print(f"{LONGER} times the calls: x{growth:.1f} the time past start-up (linear: {LONGER})")
        met = short <= SECONDS and growth < 1.5 * LONGER
        if archive:
            with tarfile.open(archive) as logs:
                logs.extractall(folder / "logs", filter="data")
            files = list((folder / "logs").rglob("*.json"))
            floor = min(loading_seconds(files) for _ in range(3))
            whole, refused = replay(folder / "logs"), replay(folder / "logs", "policy:bankin", 2)
            ratio = (whole - start_up) / floor
            print(
                f"{len(files)} logs: {whole:.1f} s, which is start-up plus x{ratio:.0f} json.load "
                f"({floor:.2f} s; target 10)\na wrong policy name: refused in {refused:.1f} s, "
                f"x{refused / start_up:.2f} start-up (target 1)"
            )
            met = met and ratio <= 10 and refused <= start_up
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
