"""What `policy`, `init` and `run` up to its first verdict cost, beside reading the same traces.

python -m benchmarks.drafting_speed [TRACES...]

In processor time. Without TRACES it takes the real traces in ../shared/data/traces.
"""

import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.processes import INJECTSCOPE, measure, warm_up

TARGET = 8
SHARED = Path(__file__).resolve().parents[2] / "shared/data/traces"
AIRLINE, MCP = "tau-bench/airline.json.xz", "mcp/maintainer.jsonl.xz"
ARCHIVES = AIRLINE, MCP, "agentdyn/shopping.tar.xz", "agentdyn/github.tar.xz"


def unpacked(name, folder):
    path = Path(folder, Path(name).stem.removesuffix(".tar"))
    if name.endswith(".tar.xz"):
        with tarfile.open(SHARED / name) as archive:
            archive.extractall(path, filter="data")
    else:
        path.write_bytes(lzma.decompress((SHARED / name).read_bytes()))
    return path


def until_the_verdict(folder):
    """The suite's first step is `check`, and the run is stopped as its second begins."""
    command = [*INJECTSCOPE, "run", "injectscope.yaml"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        said = []
        while (line := process.stderr.readline()) and not line.startswith("Step 2 "):
            said.append(line)
        if not line or not any(each.startswith("  ") for each in said):
            sys.exit(f"The run gave no early verdict:\n{''.join(said)}")
        process.kill()
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def costs(path):
    with tempfile.TemporaryDirectory() as folder:
        commands = (
            ["traces", path],
            ["policy", "--traces", path, "--write", "drafted.yaml"],
            ["init", "--traces", path],
        )
        seconds = [measure([*INJECTSCOPE, *command], folder).cpu for command in commands]
        return *seconds, until_the_verdict(folder)


def main(*given):
    warm_up()
    print(f"Target: {TARGET} times `traces`.\n")
    print("| Traces | `traces` | `policy` | `init` | `run`, to its verdict |\n" + "|---" * 5 + "|")
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(each).resolve() for each in given]
        for path in paths or [unpacked(name, folder) for name in ARCHIVES]:
            reading, *others = costs(path)
            cells = " | ".join(f"{cost:.1f} s (x{cost / reading:.1f})" for cost in others)
            print(f"| {path.name} | {reading:.1f} s | {cells} |", flush=True)
            worst = max(worst, max(others) / reading)
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
