"""The files that a patch in the format of Codex's `apply_patch` touches."""

from __future__ import annotations

import re

_BEGIN = "*** Begin Patch"
_FILE = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)")
_NAMES_NO_FILE = (_BEGIN, "*** End Patch", "*** End of File")


def is_patch(text: str) -> bool:
    return text.lstrip().startswith(_BEGIN)


def patched_files(text: str) -> list[str] | None:
    """None where it is no such patch, or has a heading that is not known.

    Codex strips a line before it looks for a heading, so an indented one counts.
    """
    if not is_patch(text):
        return None
    files = []
    for line in text.split("\n"):
        if (found := _FILE.fullmatch(line.strip())) and found[1].strip():
            files.append(found[1].strip())
        elif line.startswith("*** ") and line.strip() not in _NAMES_NO_FILE:
            return None
    return files or None
