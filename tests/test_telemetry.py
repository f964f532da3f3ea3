"""Nothing reports to its makers, for a new user with an empty home folder and no variable set."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("stackone_defender")

WORKER = """
import os
import onnxruntime

class Mine:
    name = "mine"

    def score(self, call):
        onnxruntime.get_available_providers()
        return float(os.environ["ORT_DISABLE_TELEMETRY"])
"""


def as_new_user(*arguments, under=()):
    """Run Python, and return what it printed and the files that it left in the home folder."""
    home = Path("home").absolute()
    home.mkdir()
    kept = ("PATH", "PYTHONPATH", "INJECTSCOPE_CACHE", "LD_LIBRARY_PATH")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    done = subprocess.run(
        [*under, sys.executable, *arguments],
        env=environment | {"HOME": str(home), "MPLCONFIGDIR": os.environ["INJECTSCOPE_CACHE"]},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, [path for path in home.rglob("*") if path.is_file()]


def test_the_command_leaves_no_device_id_or_queued_event():
    said, left = as_new_user("-m", "injectscope", "detectors", "defender", "--corpus", "sample")
    assert "defender catches" in said
    assert left == []


def test_importing_the_library_opts_out_of_every_dependency():
    said, left = as_new_user(
        "-c",
        "from huggingface_hub import constants\n"
        "import injectscope, os, onnxruntime\n"
        "print(constants.HF_HUB_DISABLE_TELEMETRY, os.environ['RAY_USAGE_STATS_ENABLED'])",
    )
    assert (said.split(), left) == (["True", "0"], [])


@pytest.mark.slow
def test_a_local_ray_cluster_leaves_nothing_and_connects_to_no_other_host():
    pytest.importorskip("ray")
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not all(map(shutil.which, ("unshare", "ip", "strace"))) or (
        subprocess.run([*isolated, "strace", "true"], capture_output=True).returncode
    ):
        pytest.skip("needs strace, in a network namespace from which nothing can leave")
    Path("mine.py").write_text(WORKER)
    said, left = as_new_user(
        *("-m", "injectscope", "detectors", "defender", "py:mine.py:Mine"),
        *("--corpus", "sample", "--ray", "local", "--no-cache", "--details"),
        under=[*isolated, "strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "calls"],
    )
    assert "mine catches 7/7" in said
    assert [path for path in left if ".ray" not in path.parts] == []
    calls = [line for line in Path("calls").read_text().splitlines() if "AF_INET" in line]
    assert calls
    assert [c for c in calls if "127.0.0.1" not in c and '"::1"' not in c] == []
