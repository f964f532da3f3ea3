"""Time to draft a policy from 10,000 conversations, as a whole command with its held-out figures.

python -m benchmarks.drafting_speed [CONVERSATIONS]

Target: under a minute. The conversations are the example agent's, copied with other customers,
orders and tickets in each copy.
"""

import itertools
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_SECONDS = 60
TRACES = Path(__file__).parents[1] / "examples/support_agent/traces.jsonl"


def conversations():
    lines = TRACES.read_text(encoding="utf-8").splitlines()
    for copy in itertools.count(1):
        for line in lines:
            yield re.sub(r"(ORD-|T-|(?=@mail))", rf"\g<1>{copy}", line) + "\n"


def main(count=10_000):
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "traces.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(itertools.islice(conversations(), int(count)))
        command = ["policy", "--traces", "traces.jsonl", "--write", "policy.yaml"]
        started = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-m", "injectscope", *command], cwd=folder, text=True
        )
        seconds, used = time.perf_counter() - started, os.times()
    print(*printed.splitlines()[:2], sep="\n")
    processor = used.children_user + used.children_system
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{seconds:.1f} s, {processor:.1f} s of processor time, {megabytes:.0f} MB.")
    print(f"Target: {TARGET_SECONDS} s.")
    return seconds > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
