"""Resuming a run that an earlier release stored. It is compared as it would be written today.

A field that was added to a case needs only a default. One that was added to a spec also goes in
`_ADDED`. Opening a run changes no file. Resuming it stores today's form, and keeps its attempts.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import IO, Any

from injectscope.core.errors import InputError
from injectscope.core.records import Case
from injectscope.runs.folder import RunFolder, RunInfo

_TRACES = {"traces": None, "messages_key": None, "tools": None}
_ADDED: dict[str, dict[str, Any]] = {
    "detectors": {**_TRACES, "sample": None, "seed": 0},
    "calibrate": {"messages_key": None, "max_characters": None},
    "study": {**_TRACES, "sample": 30, "tries": 64, "seed": 0, "remedy": [], "no_text": False},
    "actions": {
        "messages_key": None,
        "plant": False,
        "tools": None,
        "disguise": None,
        "no_text": False,
        "max_characters": None,
        "only_open": False,
    },
    "calibration origin": {"fixed_scores": None},
}
"""What the first release lacked, by kind of record, with the value that its absence stands for."""


def with_added(kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    absent = {name: value for name, value in _ADDED.get(kind, {}).items() if name not in fields}
    return {**fields, **absent}


def without_added(kind: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The form to take a digest of, which an option that is not used leaves as it always was."""
    unused = _ADDED.get(kind, {}).items()
    return {name: value for name, value in fields.items() if (name, value) not in unused}


def case_line(case: Case) -> bytes:
    return case.__pydantic_serializer__.to_json(case) + b"\n"


def migrated(stored: RunFolder, wanted: RunInfo, cases: IO[bytes], model: type[Case]) -> RunInfo:
    """The stored run in today's terms. If it holds these very `cases`, it gets their digest."""
    info, digest = stored.info, wanted.digests["cases"]
    update: dict[str, Any] = {"spec": with_added(info.kind, info.spec)}
    if info.digests.get("cases") != digest and _holds(stored, cases, model):
        update["digests"] = info.digests | {"cases": digest}
    return info.model_copy(update=update)


def _holds(stored: RunFolder, cases: IO[bytes], model: type[Case]) -> bool:
    cases.seek(0)
    try:
        return all(a == b for a, b in zip_longest(map(case_line, stored.cases(model)), cases))
    except InputError:
        return False
