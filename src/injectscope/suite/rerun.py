"""Sending a stored run's requests again, and comparing what comes back."""

from __future__ import annotations

from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.runs.folder import RunFolder
from injectscope.runtime.replay import repeat
from injectscope.suite.compare import compare
from injectscope.suite.comparison import Comparison
from injectscope.suite.layers import load_run, rebuild_report


def rerun(
    folder: PathName,
    *,
    target: str | None = None,
    key_env: str | None = None,
    out: PathName | None = None,
) -> Comparison:
    """Repeat a runtime or harden run into a new folder, on its own target or on `target`."""
    earlier = RunFolder(Path(folder))
    if (kind := earlier.info.kind) not in ("runtime", "harden"):
        raise InputError(
            f"holds a run of {kind}, and rerun repeats those of runtime and harden. Run its "
            "command again with another --out, then use compare.",
            folder,
        )
    if out is not None and Path(out).resolve() == earlier.path.resolve():
        raise InputError("is the run to repeat. Name a new folder with --out.", out)
    return compare(load_run(folder), rebuild_report(repeat(earlier, out, target, key_env)))
