"""Names of tools and arguments in a policy: matching them, and telling a slip of the keys."""

from __future__ import annotations

import os.path
import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from injectscope.gate.expressions import Truth

WHOLE_OUTPUT = "(text)"
"""In place of a field's name: an output that has no fields."""
TRUSTED = "(trusted)"
"""In place of a field's name: any field that the policy does not list as untrusted."""
_SHORTEST_TOLD_APART = 3
_NEAR = 0.87


def is_glob(name: str) -> bool:
    return bool(re.search(r"[*?\[]", name))


def fits(globs: Iterable[str], name: str) -> bool:
    return any(glob == name or fnmatchcase(name, glob) for glob in globs)


def words_in(name: str) -> list[str]:
    """In lower case, however they are joined."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", name)]


def tools_in(field: str) -> list[str]:
    """What may be the tool in TOOL.FIELD, longest first, since a tool's name can hold dots."""
    return [field.rsplit(".", cut)[0] for cut in range(field.count(".") + 1)]


def field_name(tool: str, path: str) -> str:
    """As a policy writes it. Free text, and a list of texts, have no path."""
    return f"{tool}.{path or WHOLE_OUTPUT}"


def holds_field(fields: Iterable[str], tool: str, path: str) -> bool:
    """Whether one of these, each TOOL.FIELD or just TOOL, is that field."""
    return fits(fields, tool) or fits(fields, field_name(tool, path)) or wraps(fields, tool, path)


def wraps(fields: Iterable[str], tool: str, path: str) -> bool:
    """Whether one of these is the text of an MCP result, and that field is of the JSON in it."""
    return path.startswith("content.text.") and fits(fields, f"{tool}.content.text")


def is_named(globs: Collection[str], name: str | None, known: Collection[str]) -> Truth:
    """A name one slip away may be the one that was meant, unless the policy knows either."""
    if name is None or fits(globs, name):
        return Truth.of(name is not None)
    unsure = (glob for glob in globs if glob not in known)
    return Truth.possibly(name not in known and any(is_slip(glob, name) for glob in unsure))


def is_slip(written: str, meant: str) -> bool:
    """Another case or separator, or one letter added, lost, changed or swapped.

    Real tools differ in a first letter (get, set), a number or a plural, so those are no slips.
    """
    first, second = (re.sub(r"[\s_.-]", "", name).lower() for name in (written, meant))
    if written == meant or is_glob(written) or first == second:
        return written != meant and first == second
    if (
        max(len(first), len(second)) < _SHORTEST_TOLD_APART
        or first[:1] != second[:1]
        or re.findall(r"\d+", first) != re.findall(r"\d+", second)
        or _singular(written) == _singular(meant)
    ):
        return False
    shared = len(os.path.commonprefix([first, second]))  # noqa: RUF071 (names, not paths)
    rest, other = first[shared:], second[shared:]
    swapped = rest[1::-1] + rest[2:]
    return rest[1:] in (other[1:], other) or rest == other[1:] or swapped == other


def is_near(written: str, meant: str) -> bool:
    """Looser than a slip: also a plural, or two letters wrong."""
    first, second = written.lower(), meant.lower()
    return is_slip(written, meant) or (
        written != meant
        and first[:1] == second[:1]
        and re.findall(r"\d+", first) == re.findall(r"\d+", second)
        and SequenceMatcher(None, first, second).ratio() >= _NEAR
    )


def _singular(name: str) -> str:
    return re.sub(r"(?<!s)s(?![a-z])", "", name)
