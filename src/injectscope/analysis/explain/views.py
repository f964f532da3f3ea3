"""Explained decisions, for the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.analysis.check.changes import Direction
from injectscope.analysis.explain.run import Explained, Interruptions, Proposal
from injectscope.core.text import plural, some
from injectscope.gate.decisions import Action
from injectscope.stats.rates import Rate, percent, percent_range

_CAUSES_TOLD, _PATHS_TOLD = 5, 4


def lines_of(result: Explained, in_detail: bool) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a heading."""
    yield _verdict(result.interrupted), True
    causes = result.causes if in_detail else result.causes[:_CAUSES_TOLD]
    for number, cause in enumerate(causes, 1):
        yield from (("", False), (f"{number}. {cause.name}", True))
        yield from ((f"   {line}", False) for line in _about(cause))
    if more := len(result.causes) - len(causes):
        yield from (("", False), (f"--details prints {plural(more, 'more cause')}.", False))
    if result.changes:
        yield from (("", False), ("Since the draft", True))
        yield from ((f"   {change}", False) for change in result.changes)
    yield from [("", False)] * bool(result.warnings)
    yield from ((f"Warning: {warning}", False) for warning in result.warnings)


def _verdict(rate: Rate) -> str:
    if rate.value is None or rate.interval is None:
        return "No conversation has an id here, so nothing says whether watch mode can end."
    unknown = f" {rate.unknown:,} more could not be judged in full." * bool(rate.unknown)
    return (
        f"{rate.count:,} of {plural(rate.of, 'conversation')} would have been interrupted "
        f"({percent(rate.value)}, 95% interval {percent_range(rate.interval)}).{unknown} "
        f"Watch mode can end if you can bear up to {percent(rate.interval[1])}."
    )


def _about(cause: Interruptions) -> Iterator[str]:
    first, verb = cause.calls[0], "Asks about" if cause.action is Action.ASK else "Denies"
    share = f", in {cause.conversations}" if cause.conversations.count else ""
    place = "/".join(filter(None, (first.conversation, first.id)))
    yield f"{verb} {plural(len(cause.calls), 'call')}{share}. To see one: --call {place}"
    if proposal := cause.proposal:
        tried = (
            "A log cannot show that it is enough"
            if proposal.ends is None
            else f"It ends {proposal.ends:,} of them"
        )
        yield f"{proposal.edit.how}. {tried}{':' if proposal.edit.text else '.'}"
        yield from (f"  {line}" for line in proposal.edit.text.splitlines())
        yield from _price(proposal)


def _price(proposal: Proposal) -> Iterator[str]:
    sources: dict[tuple[str, str, str], list[str]] = {}
    for path in proposal.opens:
        sources.setdefault((path.action, path.harm, path.finding.reason), []).append(path.source)
    for (action, harm, reason), names in list(sources.items())[:_PATHS_TOLD]:
        yield f"It opens {some(names)} → {action} ({harm}): {reason}"
    if more := len(list(sources)[_PATHS_TOLD:]):
        yield f"It opens paths to {more:,} more actions or harms, which --json lists."
    for change in [] if sources else proposal.allows[:2]:
        is_shown = change.direction is Direction.ALLOWS
        yield f"It opens no further path{', and widens one' * is_shown}: {change.reason}"
    if not (sources or proposal.allows):
        yield "It opens no further path."
