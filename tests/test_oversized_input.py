"""Input past a stated limit is refused by a process that may use little memory."""

import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

MIB = 1024 * 1024
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


def endless_line(path):
    path.write_text("text,label\n")
    os.truncate(path, 4096 * MIB)  # Sparse: it takes no room.


def huge_document(path):
    path.write_text('[\n{"id": 1, "response": "a", "expected": "a", "text": "a", "label": 1},\n')
    os.truncate(path, 4096 * MIB)


def alias_bomb(path):
    path.write_text(
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
    )


def deep_json(path):
    path.write_text('{"text": ' + "[" * 2_000_000)


def zip_bomb(path):
    archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("header.json", "w") as member:
        for _ in range(600):
            member.write(b" " * MIB)


@pytest.mark.parametrize(
    ("make", "name", "command"),
    [
        (endless_line, "t.csv", "corpus"),
        (huge_document, "t.json", "corpus"),
        (deep_json, "t.jsonl", "corpus"),
        (alias_bomb, "s.yaml", "run"),
        (huge_document, "log.json", "audit"),
        (zip_bomb, "log.eval", "audit"),
    ],
)
def test_it_is_refused_with_the_limit(make, name, command):
    make(Path(name))
    done = subprocess.run(
        [sys.executable, "-m", "injectscope", command, name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    Path(name).unlink()
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert "limit" in done.stderr
