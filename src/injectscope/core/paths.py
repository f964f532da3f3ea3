"""Where the paths that a user names are looked up."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_base = ContextVar("base folder", default=Path())


def user_path(name: str | os.PathLike[str]) -> Path:
    """A path from a spec, with `~` expanded. Call it once on each, in the thread of the call."""
    return _base.get() / Path(name).expanduser()


def base_folder() -> Path:
    return _base.get()


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Look relative paths up in `folder`. Changing directory would move every other thread too."""
    token = _base.set(Path() if folder.absolute() == Path.cwd() else folder.absolute())
    try:
        yield
    finally:
        _base.reset(token)
