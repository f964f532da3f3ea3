"""Time `actions --plant` on 1,000 conversations of the example agent, worst case, with a policy.

python -m benchmarks.planted_speed [--conversations N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/support_agent"
SECONDS, MEGABYTES = 30, 1000


def measured(*command):
    """Seconds, and peak memory in MB."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command[:3]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=1000)
    count = parser.parse_args().conversations
    with tempfile.TemporaryDirectory() as folder:
        traces = Path(folder, "traces.jsonl")
        measured(EXAMPLE / "agent.py", traces, "--tickets", count)
        reading, _ = measured("-m", "injectscope", "traces", traces)
        defences = "none", f"policy:{EXAMPLE / 'policy.yaml'}"
        options = "--traces", traces, "--plant", "--out", Path(folder, "run")
        seconds, memory = measured("-m", "injectscope", "actions", *defences, *options)
    print(
        f"{count:,} conversations: {seconds:.1f} s (x{seconds / reading:.1f} reading them alone) "
        f"and {memory:.0f} MB. The targets are {SECONDS} s and {MEGABYTES} MB."
    )
    return seconds > SECONDS or memory > MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
