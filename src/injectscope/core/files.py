"""Finding and reading users' text and JSON files, within the stated limits."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from injectscope.core.errors import InputError
from injectscope.core.limits import MAX_DOCUMENT_BYTES, MAX_JSON_DEPTH, MAX_LINE_CHARACTERS, MIB

PathName = str | os.PathLike[str]
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)

_ESCAPES = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_OPENS_JSON = re.compile(r'\ufeff?\s*(\{\s*("|\}|$)|\[\s*([\[\]{]|$))')
_JSON_PLACE = re.compile(r"(.*) at line (\d+) column (\d+)", re.DOTALL)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failed read of `path` into a clear error."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            'this is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").',
            path,
            _first_undecodable_line(path),
        ) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", path) from None


def _first_undecodable_line(path: Path) -> int | None:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            if re.search("[\udc80-\udcff]", line):
                return number
    return None


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    with reading(path):
        if path.stat().st_size > limit:
            raise InputError(f"is larger than the limit of {limit // MIB} MiB. Split it.", path)
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a file of any size, each with its line ending as saved."""
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                limit = f"{MAX_LINE_CHARACTERS:,} characters"
                raise InputError(f"this line is longer than the limit of {limit}.", path, number)
            yield line


def parse_json(text: str, path: Path | str | None = None, first_line: int = 1) -> Any:
    """Parse JSON. Half a surrogate pair, as left by a cut-off emoji, becomes U+FFFD."""
    if "\\ud" in text or "\\uD" in text:
        text = _ESCAPES.sub(lambda found: "\\ufffd" if found[1] else found[0], text)
    try:
        return from_json(text)
    except ValueError as error:
        found = _JSON_PLACE.fullmatch(str(error))
        cause, line = (found[1], int(found[2])) if found else (str(error), 1)
        reason = (
            f"JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels."
            if "recursion limit" in cause
            else f"not valid JSON: {cause}" + (f" at column {found[3]}." if found else ".")
        )
        raise InputError(reason, path, first_line + line - 1) from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that holds anything, with its number. Joined files have a byte-order mark each."""
    for number, line in enumerate(read_lines(path), 1):
        if text := line.strip().removeprefix("\ufeff"):
            yield number, text


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    return ((number, parse_json(text, path, number)) for number, text in filled_lines(path))


def opens_json(start: str) -> bool:
    """Whether a file's text starts as JSON of objects does. A CSV may open with a bracket too."""
    return _OPENS_JSON.match(start) is not None


def is_json_lines(path: Path) -> bool:
    """Whether a file of JSON holds a value on each line, and not one document.

    Its content tells. Its name counts only where the first line is alone, or is broken.
    """
    lines = [text for _, text in itertools.islice(filled_lines(path), 2)]
    if not lines or (lines[1:] and lines[0][0] + lines[0][-1] in ("{}", "[]")):
        return True
    goes_on = lines[0][0] == "[" or lines[0][-1] in "{[" or lines[-1][0] in '"]}'
    return path.suffix.lower() in JSON_LINES_SUFFIXES and not (goes_on and opens_json(lines[0]))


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
