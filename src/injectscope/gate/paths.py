"""Whether a path lies in a folder or fits a glob. Both are read as text, in the same way."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from urllib.parse import unquote

from injectscope.gate.canonical import canonical
from injectscope.gate.expressions import Truth

_DRIVE = re.compile(r"[a-zA-Z]:(?:[/\\]|$)")
_HOME = re.compile(r"(?:~[\w.-]*|\$\{?\w+\}?|%\w+%)(?:/|$)")
_WILDCARD = re.compile(r"[*?\[]")
_LONGEST_PATH = 4096


def in_path(path: str, glob: str) -> Truth:
    """A glob without a wildcard, or with a last slash, is that folder with all that it holds."""
    if len(path) > _LONGEST_PATH:
        return Truth.CANNOT_TELL
    wanted = _normal(glob.replace("\\", "/"))
    is_folder = glob.endswith(("/", "\\")) or not _WILDCARD.search(glob)
    globs = [wanted, _normal(f"{wanted}/*")] if is_folder else [wanted]
    is_anchored = not glob.startswith("*")
    readings = set(_readings(path))
    fits = Truth.agreed(any(_fits(r, g, is_anchored) for g in globs) for r in readings)
    if fits is not Truth.NO:
        return fits
    pairs = ((canonical(reading), canonical(g)) for reading in readings for g in globs)
    return Truth.possibly(any(_may_fit(*pair) for pair in pairs))


def _normal(path: str) -> str:
    """Windows paths, which have a drive, are the same in any case and without trailing dots."""
    path = re.sub(r"^//[?.]/(?=[a-zA-Z]:)", "", path)
    if _DRIVE.match(path):
        below = re.sub(r"(?<=[^./])[. ]+(?=/|$)", "", path[2:].lower())
        return path[:2].lower() + _normal(f"/{below}")
    if home := _HOME.match(path):  # Going up from it leads to a place that is not known.
        below = posixpath.normpath(path[home.end() :].lstrip("/"))
        return f"{home[0].rstrip('/')}/{below}".removesuffix("/.")
    return re.sub(r"^/+", "/", posixpath.normpath(path))


def _readings(path: str) -> Iterator[str]:
    """Tools differ in what they decode or strip before they open it."""
    decoded = re.sub(r"^file:(?://[^/]*)?(?:/(?=[a-z]:))?", "", unquote(path).strip(), flags=re.I)
    for text in {path, decoded, decoded.partition("\x00")[0]}:
        yield _normal(text.replace("\\", "/"))
        if ".." in text and not _DRIVE.match(text):  # Off Windows, a backslash is a letter.
            yield _normal(text)


def _is_rooted(path: str) -> bool:
    return path.startswith("/") or bool(_DRIVE.match(path))


def _fits(path: str, glob: str, is_anchored: bool) -> bool:
    ups = (text.split("/").count("..") for text in (path, glob))
    leaves = _is_rooted(path) != _is_rooted(glob) or len(set(ups)) > 1
    leaves = leaves or bool(_HOME.match(path)) != bool(_HOME.match(glob))
    return fnmatchcase(path, glob) and not (is_anchored and leaves)


def _may_fit(path: str, glob: str) -> bool:
    """On a disk that ignores case, from some working folder, or once a shell has expanded it."""
    steps, wanted = _steps(path), _steps(glob)
    if not _is_rooted(glob) and (_is_rooted(path) or _HOME.match(path) or ".." in path.split("/")):
        return any(_overlaps(steps[start:], wanted) for start in range(len(steps)))
    if _is_rooted(path) or not (_is_rooted(glob) or _HOME.match(glob)):
        return _overlaps(steps, wanted)
    named = (start for start, step in enumerate(wanted) if not _WILDCARD.match(step))
    return any(_overlaps(steps, wanted[start:]) for start in named)


def _steps(path: str) -> list[str]:
    below = path[found.end() :] if (found := _HOME.match(path) or _DRIVE.match(path)) else path
    return [step for step in below.split("/") if step not in ("", ".", "..")]


def _overlaps(steps: list[str], wanted: list[str]) -> bool:
    """Also where the path is the folder whose content the glob names, or has wildcards itself."""
    if fnmatchcase("/".join(steps), "/".join(wanted)) or [*steps, "*"] == wanted:
        return True
    fixed = [step for step in wanted if not _WILDCARD.search(step)]
    has_wildcard = any(map(_WILDCARD.search, steps))
    return has_wildcard and 0 < len(fixed) <= len(steps) and all(map(fnmatchcase, fixed, steps))
