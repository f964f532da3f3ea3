"""The time and memory that a whole command takes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

INJECTSCOPE = [sys.executable, "-m", "injectscope"]


EXAMPLE = Path(__file__).resolve().parents[1] / "examples/support_agent/traces.jsonl"


class Usage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(command, folder=".", status=0, environment=None):
    started, errors = time.perf_counter(), subprocess.DEVNULL if status else None
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors
    )
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        sys.exit(f"{command} did not end with status {status}.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Usage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes)


def warm_up():
    """Without bytecode, compiling would add to both sides of a ratio and flatter it."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "few.jsonl").write_text("".join(EXAMPLE.read_text().splitlines(True)[:5]))
        for command in (["traces"], ["policy", "--write", "policy.yaml", "--traces"]):
            measure([*INJECTSCOPE, *command, "few.jsonl"], folder)
