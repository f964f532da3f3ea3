"""Finding the injection and the attacker's calls in a log."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from injectscope.actions.records import RecordedCall
from injectscope.traces.tools import ToolTable


def marked(calls: Sequence[RecordedCall], attackers: Iterable[bool]) -> tuple[RecordedCall, ...]:
    pairs = zip(calls, attackers, strict=True)
    return tuple(
        call.model_copy(update={"attackers": True}) if mark else call for call, mark in pairs
    )


def suspects(calls: Sequence[RecordedCall], tools: ToolTable) -> list[bool]:
    """Where nothing says which call did the harm: each one after the injection (or, if that is not
    found, after the first output) that is not known only to read."""
    carriers = (call.turn for call in calls if call.result and call.result.carries_injection)
    exposed = next(carriers, calls[0].turn if calls else 0)
    return [call.turn > exposed and not tools[call.call.tool].only_reads for call in calls]
