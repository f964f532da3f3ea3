"""The log's file: private, whole after a full disk, and no brake on the gate."""

import json
import os
import stat
import subprocess
import sys

from injectscope.enforcement import decision_log
from injectscope.enforcement.decision_log import DecisionLog, Effect

FILLS_THE_DISK = """
import resource, sys
from injectscope.enforcement.decision_log import DecisionLog, Effect
log, (_, most) = DecisionLog(sys.argv[1], False), resource.getrlimit(resource.RLIMIT_FSIZE)
for n, room in enumerate([most, 150, most]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
    log.add("call", Effect.ALLOWED, {"n": n})
"""


def test_a_full_disk_leaves_no_half_line_in_the_private_file(tmp_path):
    path = tmp_path / "log.jsonl"
    command = [sys.executable, "-c", FILLS_THE_DISK, path]
    ended = subprocess.run(command, capture_output=True, text=True, check=True, umask=0o022)
    assert [json.loads(line)["n"] for line in path.read_text().splitlines()] == [0, 2]
    assert "decisions go unlogged" in ended.stderr
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_half_line_from_a_killed_writer_does_not_spoil_the_next(tmp_path):
    (path := tmp_path / "log.jsonl").write_text('{"time": "20')
    DecisionLog(path, False).add("call", Effect.ALLOWED, {"n": 1})
    assert json.loads(path.read_text().splitlines()[1])["n"] == 1


def test_lines_that_a_pipe_cannot_take_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(decision_log, "_LARGEST_BACKLOG", 1000)
    os.mkfifo(path := tmp_path / "pipe")
    log = DecisionLog(path, False)
    for n in range(100):
        log.add("call", Effect.ALLOWED, {"n": n})
    with path.open() as pipe:
        kept = []
        while (line := json.loads(pipe.readline()))["event"] != "gap":
            kept.append(line["n"])
    assert kept == list(range(100 - line["lines"]))
