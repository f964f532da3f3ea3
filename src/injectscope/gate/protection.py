"""The guard's own files, which an agent may never change unasked, and the machine that has them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from injectscope.gate.expressions import Truth

_MOST_STEPS = 100


def _nowhere(path: str) -> Iterable[str]:
    return ()


class Machine(NamedTuple):
    """What a gate can know where it runs beside its agent. Elsewhere, paths are only text."""

    home: str = "~"
    real_paths: Callable[[str], Iterable[str]] = _nowhere
    """Where a path leads, through links and wildcards."""

    def readings(self, path: str, workspace: Sequence[str]) -> set[str]:
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return {path, *self.real_paths(_from(path, workspace))}


def _from(path: str, workspace: Sequence[str]) -> str:
    return path if path.startswith("~") else posixpath.join(*workspace[:1], path)


def is_protected(
    path: str, protected: Collection[str], workspace: Sequence[str], machine: Machine
) -> Truth:
    """Whether it is one of these or lies in one. `**` in the path stands for any folders.

    A protected path that is relative is protected in every folder.
    """
    paths = [_steps(_from(each, workspace)) for each in machine.readings(path, workspace)]
    if any(len(steps) > _MOST_STEPS for steps in paths):
        return Truth.CANNOT_TELL
    for entry in protected:
        is_relative = not entry.startswith(("/", "~"))
        roots = (*(workspace or ["."]), machine.home) if is_relative else ("",)
        home = machine.home if entry.startswith("~") else ""
        places = [_steps(posixpath.join(root, home + entry.removeprefix("~"))) for root in roots]
        if any(_reaches(steps, place) for steps in paths for place in places):
            return Truth.YES
        wanted = _steps(entry)
        starts = (s[at:] for s in paths for at, step in enumerate(s) if step == wanted[0])
        if is_relative and any(_reaches(steps, wanted) for steps in starts):
            return Truth.YES
    return Truth.NO


def _steps(path: str) -> list[str]:
    """In lower case, since many disks ignore it."""
    steps = posixpath.normpath(path.replace("\\", "/").lower()).split("/")
    return ["/"] * (not steps[0]) + [step for step in steps if step not in ("", ".")]


def _reaches(steps: list[str], place: list[str]) -> bool:
    is_below = False
    for at, step in enumerate(steps):
        if at == len(place):
            return True
        if step == "**":
            is_a_file = "." in place[-1][1:]
            is_named = any(fnmatchcase(each, [*steps, "*"][at + 1]) for each in place[at:])
            return place[at] != "/" and (is_named or not is_a_file)
        skips_hidden = place[at].startswith(".") and not step.startswith(".")
        if step != place[at] and (skips_hidden or not fnmatchcase(place[at], step)):
            return False
        is_below = at + 1 == len(place)
    return is_below
