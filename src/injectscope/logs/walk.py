"""Finding the files under a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import reading


def walk(path: Path, is_whole: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """`path` if it is a file, else its files in order, without hidden ones or linked folders.

    A folder that `is_whole` accepts is given as it is.
    """
    if not path.exists():
        raise InputError("no such file or folder.", path)
    if not path.is_dir() or is_whole(path):
        yield path
        return
    with reading(path), os.scandir(path) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "__pycache__"):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from walk(path / entry.name, is_whole)
        elif entry.is_file():
            yield path / entry.name
