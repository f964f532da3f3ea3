"""Standard output and error that survive any encoding, and fail clearly when they are full."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


class OutputError(Exception):
    """Not an `OSError`, which rich and typer would each turn into status 1."""

    def __init__(self, error: OSError) -> None:
        super().__init__(f"standard output cannot be written: {error.strerror}.")
        self.reader_left = isinstance(error, BrokenPipeError)


class _CheckedStream:
    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results
        self._error: OSError | None = None
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        with self._checked():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._checked():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # typer would write to it directly, where the encoding is ASCII.
            raise AttributeError(name)
        return getattr(self._stream, name)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError), open(os.devnull, "w") as sink:  # noqa: PTH123
                os.dup2(sink.fileno(), self._stream.fileno())  # Python flushes again on exit.
            self._error = error
        if self._error and self._holds_results:  # Each time, since typer swallows the first.
            raise OutputError(self._error)


@contextmanager
def checked_streams() -> Iterator[None]:
    """Progress that cannot be written is dropped. Results that cannot raise `OutputError`."""
    out, err = _CheckedStream(sys.stdout, True), _CheckedStream(sys.stderr, False)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        try:
            yield
        finally:
            out.flush()
