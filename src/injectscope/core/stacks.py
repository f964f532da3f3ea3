"""How a stack of defences is written, where it is measured and where it is deployed."""

from __future__ import annotations

import os.path
from collections.abc import Iterator
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import user_path

NONE = "none"


def stacked_parts(wanted: Any) -> Iterator[Any]:
    """Each name or object in a name such as "A+B", an object, or a list of either."""
    if isinstance(wanted, list | tuple):
        for part in wanted:
            yield from stacked_parts(part)
    elif not isinstance(wanted, str):
        yield wanted
    else:
        pieces = wanted.split("+")
        while pieces:  # A plus sign inside the name of a file that exists does not stack.
            joined = (n for n in range(len(pieces), 1, -1) if _names_a_file("+".join(pieces[:n])))
            taken = next(joined, 1)
            if not (part := "+".join(pieces[:taken]).strip()):
                raise InputError(f'"{wanted}" lacks a defence. Write a stack as A+B.')
            yield NONE if part.lower() == NONE else part
            pieces = pieces[taken:]


def _names_a_file(part: str) -> bool:
    kind, _, location = part.strip().partition(":")
    file = location.rpartition(":")[0] if kind == "py" else location
    return "+" not in kind and bool(file) and os.path.exists(user_path(file))  # noqa: PTH110 (long names)
