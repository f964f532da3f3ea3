"""The time and memory that a whole command takes."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

INJECTSCOPE = [sys.executable, "-m", "injectscope"]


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
