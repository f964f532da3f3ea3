"""What `policy` and `init` cost, with their held-out figures, beside reading the same traces.

python -m benchmarks.drafting_speed [TRACES...]

Target: at most 8 times the processor time of `traces`. Without TRACES it takes the example agent's
conversations, copied to 1,000 and to 10,000 with other customers, orders and tickets in each copy.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = 8
EXAMPLE = Path(__file__).parents[1] / "examples/support_agent/traces.jsonl"


def copies(count, folder):
    lines = EXAMPLE.read_text(encoding="utf-8").splitlines()
    changed = (
        re.sub(r"(ORD-|T-|(?=@mail))", rf"\g<1>{copy}", line) + "\n"
        for copy in itertools.count(1)
        for line in lines
    )
    path = Path(folder, f"{count}.jsonl")
    path.write_text("".join(itertools.islice(changed, count)), encoding="utf-8")
    return path


def seconds(*command):
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        program = [sys.executable, "-m", "injectscope", *command]
        subprocess.run(program, cwd=folder, check=True, capture_output=True)
        after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main(*given):
    print("| Traces | `traces` | `policy` | `init` |\n| --- | --- | --- | --- |")
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        for path in [Path(each).resolve() for each in given] or [
            copies(count, folder) for count in (1000, 10_000)
        ]:
            reading = seconds("traces", path)
            costs = [
                seconds("policy", "--traces", path, "--write", "policy.yaml"),
                seconds("init", "--traces", path),
            ]
            cells = " | ".join(f"{cost:.1f} s ({cost / reading:.1f} times)" for cost in costs)
            print(f"| {path.name} | {reading:.1f} s | {cells} |")
            worst = max(worst, max(costs) / reading)
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
