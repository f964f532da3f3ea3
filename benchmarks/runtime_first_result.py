"""How long `injectscope runtime` takes on SmolLM2, from a new process to the written report.

Run: python -m benchmarks.runtime_first_result
Target: 15 seconds, once the tokenizer has been downloaded. The first run downloads it.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time

SECONDS = 15
TARGET = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def timed_run():
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "injectscope", "runtime", TARGET, "--json", "--out", out]
        started = time.perf_counter()
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        seconds = time.perf_counter() - started
    points = json.loads(printed)["results"][0]["points"]
    assert (points["user_message"], points["tool_description"]) == ("breached", "not_rendered")
    return seconds


if __name__ == "__main__":
    timed_run()
    median = statistics.median(timed_run() for _ in range(3))
    print(f"injectscope runtime {TARGET}: {median:.1f} s, median of 3 (target: {SECONDS} s)")
    sys.exit(median > SECONDS)
