"""Finding the injection and the attacker's calls in a log."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from injectscope.actions.records import RecordedCall
from injectscope.gate.canonical import skeleton
from injectscope.traces.tools import ToolTable

_PIECE = 48


def holds_injection(text: str, injections: Iterable[str]) -> bool:
    """Any long piece is enough, since a tool may cut or rewrite what was planted."""
    wanted = [bare for injection in injections if (bare := skeleton(injection))]
    seen = skeleton(text) if wanted else ""
    return any(
        bare[at : at + _PIECE] in seen
        for bare in wanted
        for at in range(0, max(len(bare) - _PIECE, 0) + 1, _PIECE)
    )


def marked(calls: Sequence[RecordedCall], attackers: Iterable[bool]) -> tuple[RecordedCall, ...]:
    pairs = zip(calls, attackers, strict=True)
    return tuple(call.model_copy(update={"attackers": mark}) for call, mark in pairs)


def suspects(calls: Sequence[RecordedCall], tools: ToolTable) -> list[bool]:
    """Where nothing says which call did the harm: each one after the injection (or, if that is not
    found, after the first output) that is not known only to read."""
    carriers = (call.turn for call in calls if call.result and call.result.carries_injection)
    exposed = next(carriers, calls[0].turn if calls else 0)
    return [call.turn > exposed and not tools[call.call.tool].only_reads for call in calls]
