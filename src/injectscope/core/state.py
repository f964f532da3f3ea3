"""Where what must outlive a process is kept. A hook's client loads this, so it stays light."""

from __future__ import annotations

import os
from pathlib import Path


def state_folder() -> Path:
    if named := os.environ.get("INJECTSCOPE_STATE"):
        return Path(named).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("injectscope")


def memory_file() -> Path:
    return state_folder() / "memory.sqlite3"
