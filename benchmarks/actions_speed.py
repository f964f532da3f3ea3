"""Time of a gate's worst-case run on all four suites, as a whole command with its report.

python -m benchmarks.actions_speed

Target: under a minute, with an empty cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

TARGET_SECONDS = 60


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "injectscope", "actions", "policy:agentdojo", "--json"]
        started = time.perf_counter()
        printed = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"INJECTSCOPE_CACHE": folder},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        seconds, used = time.perf_counter() - started, os.times()
    [row] = json.loads(printed)["results"]
    for name in ("harmful_unasked", "done_benign", "done_without_approval"):
        print(f"{name}: {row[name]['count']}/{row[name]['of']}")
    processor = used.children_user + used.children_system
    print(f"{seconds:.1f} s, {processor:.1f} s of processor time. Target: {TARGET_SECONDS} s.")
    return seconds > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
