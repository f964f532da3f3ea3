"""Writes that leave either the old content or the new, and say so when the disk refuses."""

from __future__ import annotations

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from injectscope.core.errors import StorageError

PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600


def cache_folder() -> Path:
    """`INJECTSCOPE_CACHE`, or the platform's cache folder for this user."""
    return Path(os.environ.get("INJECTSCOPE_CACHE") or platformdirs.user_cache_dir("injectscope"))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write to `path` into a clear error."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " What was stored is safe: free some space and run the same command again."
        raise StorageError(
            f"{path}: cannot be written: {error.strerror}.{advice if full else ''}"
        ) from error


def make_folder(path: Path) -> None:
    """For this user alone, as is each parent that it makes. One that exists stays as it is."""
    if not path.is_dir():
        if not path.parent.exists():
            make_folder(path.parent)
        path.mkdir(PRIVATE_FOLDER, exist_ok=True)


def make_file(path: Path) -> Path:
    """An empty file for this user alone, unless it exists."""
    with suppress(FileExistsError):  # Opening it again would drop this process's SQLite locks.
        path.touch(PRIVATE_FILE, exist_ok=False)
    return path


@contextmanager
def replacing(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block ends well.

    Only this user can read it, since it may quote private conversations. A `shared` file is one
    to deploy or commit, such as a template, and gets the usual permissions.
    """
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with writing(path):
        if shared:
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            make_folder(path.parent)
            make_file(scratch)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, shared: bool = False) -> None:
    with replacing(path, shared=shared) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
