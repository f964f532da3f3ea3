"""What the releases stored: a run of each kind from the first, and a project from the second."""

import shutil
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/format-1"
KINDS = (
    "runtime",
    "harden",
    "detectors",
    "calibrate",
    "study",
    "models",
    "actions",
    "audit",
    "suite",
)


def unpacked(kind, folder="run"):
    shutil.unpack_archive(FIXTURES / f"{kind}.tar.xz", folder, filter="data")
    return Path(folder)


SECOND_RELEASE = {
    "detectors": "detectors regex --traces traces.jsonl --tools tools.yaml --sample 6 --seed 3",
    "calibrate": "calibrate regex --benign traces.jsonl --rule empirical --budget 0.1 --plant 1",
    "drift": "calibrate --scores scores.csv --check saved.json",
    "disguises": "study disguises regex --traces traces.jsonl --sample 2 --tries 2 --remedy none",
    "planted": "actions none regex policy:policy.yaml --traces traces.jsonl --plant "
    "--tools tools.yaml --sample 6",
    "replayed": "actions none regex --traces traces.jsonl --no-text",
    "audit": "audit answers.csv example:quota-errors",
    "suite": "run suite.yaml",
}
"""Each run's folder in that project, and the command that made it."""


def unpack_second_release():
    """Into the working folder, with the traces, policy, tools file, calibration and decisions."""
    shutil.unpack_archive(FIXTURES.with_name("second-release.tar.xz"), ".", filter="data")
