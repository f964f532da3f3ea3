"""A real two-node Ray cluster on loopback, in a process of its own."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.tables import stored_attempts, write_texts

pytest.importorskip("ray")

DETECTOR = """
import os, signal, time

class Mine:
    name = "mine"

    def score(self, call):
        import ray

        number = int(call.as_text().split()[1])
        if number == 150 and not os.path.exists({folder!r} + "/killed"):
            open({folder!r} + "/killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        with open({folder!r} + "/nodes", "a") as log:
            stats = os.environ["RAY_USAGE_STATS_ENABLED"]
            node = ray.get_runtime_context().get_node_id()
            log.write(f"{{node}} {{ray.util.get_node_ip_address()}} {{stats}}\\n")
        time.sleep(0.02)
        return number / 300
"""
DRIVER = """
from ray.cluster_utils import Cluster
from injectscope.detectors import benchmark_detectors
from injectscope.detectors.scoring.ray_cluster import without_dashboard

small = {"num_cpus": 1, "object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
with without_dashboard():
    cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
try:
    cluster.add_node(**small)
    benchmark_detectors("py:mine.py:Mine", corpus="corpus.csv", ray=cluster.address, out="run")
finally:
    cluster.shutdown()
"""


UNEVEN = """
import time

class Mine:
    name = "mine"

    def score(self, call):
        import ray

        time.sleep(0.02)
        node = ray.get_runtime_context().get_node_id()
        return 0.4 if node == min(each["NodeID"] for each in ray.nodes()) else 0.6
"""


def run_on_two_nodes():
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    return subprocess.run(
        [sys.executable, "-c", DRIVER],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=240,
    )


@pytest.mark.slow
def test_a_worker_that_scores_differently_stops_the_run_and_adds_no_score(cold_cache):
    Path("mine.py").write_text(UNEVEN)
    write_texts([f"text {n}" for n in range(1000)])
    assert "mine does not score alike on every Ray worker" in run_on_two_nodes().stderr
    assert len({a["outcome"]["answer"]["score"] for a in stored_attempts("run", "mine")}) <= 1


@pytest.mark.slow
def test_a_worker_killed_mid_run_still_leaves_every_score_exactly_once(tmp_path, cold_cache):
    Path("mine.py").write_text(DETECTOR.format(folder=str(tmp_path)))
    write_texts([f"text {n}" for n in range(300)])
    done = run_on_two_nodes()
    assert done.returncode == 0, done.stderr
    assert "A Ray worker was lost" in done.stderr
    attempts = stored_attempts("run", "mine")
    assert Counter(a["case"] for a in attempts) == Counter(f"c{n}" for n in range(300))
    assert all(a["outcome"]["answer"]["score"] == int(a["case"][1:]) / 300 for a in attempts)
    nodes = {tuple(line.split()) for line in Path("nodes").read_text().splitlines()}
    assert len(nodes) == 2
    assert {node[1:] for node in nodes} == {("127.0.0.1", "0")}
