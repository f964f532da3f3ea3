"""The run folders of format 1, one of each kind."""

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
