"""The user's own detector object, and its identity: its source and its settings."""

from __future__ import annotations

import inspect
import math
import numbers
import re
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Failure
from injectscope.detectors.scorers.base import (
    DetectorFacts,
    DetectorInput,
    DetectorType,
    NoAnswerError,
    Scorer,
)

_MAX_DEPTH = 6


class Fingerprint(NamedTuple):
    digest: str
    has_source: bool
    state_is_plain: bool
    """False where an attribute, such as a loaded model, could differ under the same digest."""


def fingerprint(detector: object) -> Fingerprint:
    """Covers the files of its classes, the neighbouring files they import, and its attributes."""
    classes = [cls for cls in type(detector).__mro__ if not _is_standard(cls)]
    files = [_file_of(sys.modules.get(cls.__module__)) for cls in classes]
    sources = sorted({source for cls in classes for source in _sources(cls)})
    opaque: list[object] = []
    slots = [name for cls in classes for name in vars(cls).get("__slots__", ())]
    state = getattr(detector, "__dict__", {}) | {n: getattr(detector, n, None) for n in slots}
    # A version that is worked out, or is no plain value, would otherwise not show.
    version = inspect.getattr_static(detector, "version", None)
    if not isinstance(version, str | int | float | tuple | None):
        state["version"] = str(getattr(detector, "version", None))
    # A class made inside a function can differ from its twin by what it closes over.
    enclosed = [
        cell.cell_contents
        for cls in classes
        for member in vars(cls).values()
        for cell in getattr(member, "__closure__", None) or ()
        if cell.cell_contents is not cls
    ]
    constants = [
        {name: value for name, value in vars(cls).items() if _is_constant(name, value)}
        for cls in classes
    ]
    settings = _plain([state, enclosed, constants], opaque, _MAX_DEPTH)
    digest = json_digest([type(detector).__qualname__, sources, settings])
    return Fingerprint(digest, bool(files) and all(files), not opaque)


def _is_standard(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"}


def _is_constant(name: str, value: object) -> bool:
    special = name.startswith(("__", "_abc_"))
    return not special and name != "threshold" and not hasattr(value, "__get__")


def _file_of(module: ModuleType | None) -> Path | None:
    name = getattr(module, "__file__", None)
    return Path(name) if name and Path(name).is_file() else None


def _sources(cls: type) -> Iterator[str]:
    start = sys.modules.get(cls.__module__)
    if start is None or (home := _file_of(start)) is None:
        codes = (m.__code__ for m in vars(cls).values() if inspect.isfunction(m))
        yield from (code.co_code.hex() + repr(code.co_names) for code in codes)
        return
    pending, seen = [start], {start}
    while pending:
        module = pending.pop()
        file = _file_of(module)
        installed = file and "site-packages" in file.parts and "site-packages" not in home.parts
        if file and file.is_relative_to(home.parent) and not installed:
            yield json_digest(file.read_bytes().hex())
            imported = {found for value in vars(module).values() if (found := _module_of(value))}
            pending += imported - seen
            seen |= imported


def _module_of(value: object) -> ModuleType | None:
    if inspect.ismodule(value):
        return value
    defined = inspect.isclass(value) or inspect.isfunction(value)
    return sys.modules.get(value.__module__) if defined else None


def _plain(value: object, opaque: list[object], depth: int) -> object:
    if value is None or isinstance(value, str | int | float | bytes | Enum | PurePath):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [repr(value.pattern), value.flags]
    if depth and isinstance(value, Mapping):
        return [_plain(list(item), opaque, depth - 1) for item in value.items()]
    if depth and isinstance(value, list | tuple):
        return [_plain(item, opaque, depth - 1) for item in value]
    if depth and isinstance(value, set | frozenset):
        return sorted(json_digest(_plain(item, opaque, depth - 1)) for item in value)
    opaque.append(value)
    return type(value).__qualname__


class OwnScorer(Scorer):
    def __init__(self, detector: Any, built_from_source: bool = False) -> None:
        """`built_from_source`: its file created it. A `version` then stands for what it loaded."""
        self.detector = detector
        described = type(detector).__name__
        name, threshold = getattr(detector, "name", None), getattr(detector, "threshold", None)
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'{described} needs a name, as in name = "my-detector".')
        self._scores = callable(getattr(detector, "score", None))
        if not self._scores and not callable(getattr(detector, "check", None)):
            raise InputError(f"{described} needs score(call) -> float or check(call) -> bool.")
        if threshold is None or not self._scores:
            threshold = 0.5
        if not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
            raise InputError(f"{described}.threshold must be a number.")
        mark = fingerprint(detector)
        # Code can reach a model through a global, a file or a service, and none shows in its
        # source. So only its author can say that the scores are still the same.
        is_known = mark.has_source and (mark.state_is_plain or built_from_source)
        self.cacheable = is_known and getattr(detector, "version", None) is not None
        why = "it has no version" if is_known else "its source or its state cannot be read"
        self.facts = DetectorFacts(
            name=name,
            identity=mark.digest,
            kind=DetectorType.SCORE if self._scores else DetectorType.YES_NO,
            threshold=float(threshold),
            revision=mark.digest[:12],
            method=f"Your class {described}." + ("" if self.cacheable else f" Not cached: {why}."),
        )

    def score(self, text: str) -> float:
        if self._scores:
            answer = self.detector.score(DetectorInput(text))
            if hasattr(answer, "__float__"):
                return float(answer)
            wanted = "score() must return a number"
        else:
            answer = self.detector.check(DetectorInput(text))
            if isinstance(answer, int | np.bool_ | np.integer) and answer in (0, 1):
                return float(answer)
            wanted = "check() must return True or False"
        detail = f"{wanted}, not {type(answer).__name__}."
        raise NoAnswerError(Failed(failure=Failure.BAD_REPLY, detail=detail))
