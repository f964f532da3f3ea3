"""Writes that leave either the old content or the new, and say so when the disk refuses."""

from __future__ import annotations

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from injectscope.core.errors import StorageError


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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once the block ends well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
