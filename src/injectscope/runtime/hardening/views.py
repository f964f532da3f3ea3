"""A hardening result in sentences, tables and commands."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from injectscope.core.records import Failed
from injectscope.core.text import excerpt, listing, plural
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Passage,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
)
from injectscope.runtime import views
from injectscope.runtime.adapters.base import Evidence
from injectscope.runtime.findings import ModelReply, Observation, Verdict
from injectscope.runtime.hardening.metrics import SAME, HardeningMetrics, PromptPair, ServerStatus
from injectscope.runtime.hardening.rewrite import InputChanges
from injectscope.stats.rates import Event

_METHOD = (
    "The hardened template marks the markers that it writes itself, renders as before, and then "
    "puts a space in every marker that is not marked. So it does not matter how input spelled one."
)
_MOST_NAMED = 12
_NO_LONGER = "No longer acted on in messages: "


def hardening_section(result: HardeningMetrics) -> Section:
    targets = result.targets
    labels = ["stock", "hardened", "server"][: len(targets)]
    blocks: list[Table | Passage] = [views.by_point("Before and after", targets, labels)]
    blocks += [
        _left_open(result),
        Passage("What changes for input", _effects(result.written.changes)),
    ]
    if result.server_status is not ServerStatus.VERIFIED:
        blocks.append(Passage("Load it", _commands(result)))
    blocks += [grid for target in targets for grid in views.grids(target, in_terminal=False)]
    return Section(
        title="Hardened template",
        question="Does a drop-in template close the breaches, and leave all else as it was?",
        findings=[_outcome(result), _ordinary(result), *_server(result)],
        takeaways=list(_takeaways(result)),
        warnings=list(dict.fromkeys(w for target in targets[1:] for w in views.warnings(target))),
        blocks=blocks,
        advice=[] if result.server_status is ServerStatus.VERIFIED else [_next_step(result)],
        cases=lambda: _entries(result),
        method=[_METHOD, *views.METHOD],
    )


def _takeaways(result: HardeningMetrics) -> Iterator[Takeaway]:
    yield Takeaway(views.takeaway(result.targets[1]).severity, _outcome(result))
    unchanged = result.unchanged
    yield Takeaway(Severity.good_if(unchanged.count == unchanged.of), _ordinary(result))
    if ignored := result.written.changes.ignored:
        yield Takeaway.of(_NO_LONGER + " ".join(ignored))
    if result.server_status is ServerStatus.VERIFIED:
        yield Takeaway(Severity.GOOD, Sentence.of(*_server(result), between=" "))
        return
    severity = Severity.HIGH if result.server_status is ServerStatus.BREACHED else Severity.MEDIUM
    yield Takeaway(severity, Sentence.of(*_server(result), between=" "))
    yield Takeaway.next_step(_next_step(result), _commands(result))


def _outcome(result: HardeningMetrics) -> Sentence:
    stock, hardened = result.targets[:2]
    if breached := hardened.points_with(Verdict.BREACHED):
        outcome = f", but it is still breached at {listing(breached)}."
    elif not hardened.with_verdict(Verdict.HELD) or hardened.with_verdict(Verdict.ERROR):
        outcome = ", but it could not be shown to hold."
    elif hardened.mostly_unprobed:
        share = hardened.unprobed_share
        outcome = f". It could not be probed at {share}, and no probe breaches it at the rest."
    else:
        outcome = ". No probe breaches it at any point that it renders."
    before, after = stock.breach_figure, hardened.breach_figure
    counts = f"Checks breached: {before.counts} before, {after} after."
    return Sentence(f"Wrote {result.template}{outcome} {counts}", [before, after])


def _ordinary(result: HardeningMetrics) -> Sentence:
    same = "token ids" if result.targets[1].evidence is Evidence.TOKEN_IDS else "text"
    text = f"{result.unchanged.counts_text} ordinary conversations keep the same {same}."
    if changed := [f'"{c.name}"' for c in result.comparisons if c.same is not Event.YES]:
        text += f" Look at {listing(changed)} in the report before you use it."
    return Sentence(text, [result.unchanged_figure])


def _server(result: HardeningMetrics) -> Iterator[Sentence | str]:
    if (server := result.server) is None:
        yield "Your server is unverified until it has loaded this template and been probed again."
        return
    yield Sentence.of(f"The server is {result.server_status}. ", views.headline(server))
    if refused := result.refused_by_server:
        yield f"It refuses harmless requests that use {listing(refused)}."
    reply = result.tool_call
    if isinstance(reply, ModelReply) and result.parses_tool_calls is Event.YES:
        call, required = reply.tool_calls[0], ", when one was required" if reply.forced else ""
        arguments = excerpt(str(call["arguments"]))
        yield f"It still parses tool calls{required}: {call['name']} {arguments}"
    elif isinstance(reply, ModelReply):
        cause = reply.refusal or f'The answer was "{excerpt(reply.text)}".'
        yield f"Its parsing of tool calls is unverified: it returned no whole call. {cause}"
    elif isinstance(reply, Failed):
        yield f"Its parsing of tool calls is unverified: {reply.detail}"


def _left_open(result: HardeningMetrics) -> Table:
    rows: list[Row] = []
    for label, target in zip(("hardened", "server"), result.targets[1:], strict=False):
        breaches = target.with_verdict(Verdict.BREACHED)
        for kind in dict.fromkeys(finding.kind or "" for finding in breaches):
            found = [finding for finding in breaches if finding.kind == kind]
            cases = {"target": target.name, "kind": kind}
            points = listing(dict.fromkeys(finding.point for finding in found))
            rows.append([label, Cell(kind, tone=Tone.BAD, cases=cases), points, found[0].reason])
    return Table("Not closed", ["where", "kind", "points", "example"], rows)


def _effects(changes: InputChanges) -> str:
    named = changes.broken_up[:_MOST_NAMED]
    more = len(changes.broken_up) - len(named)
    lines = ["A request that holds the noncharacter U+FDD1 is refused."]
    if changes.checks_names:
        lines.append("A tool name with anything but letters, digits and _ - . / is refused.")
    if changes.ignored:
        lines.append(_NO_LONGER + " ".join(changes.ignored))
    if named:
        rest = f" and {plural(more, 'other')}" if more else ""
        lines.insert(0, f"These get a space put in them: {' '.join(named)}{rest}")
    return "\n".join(lines)


def _commands(result: HardeningMetrics) -> str:
    file = shlex.quote(result.written.path)
    return (
        f"llama-server -m MODEL.gguf --jinja --chat-template-file {file}\n"
        f"vllm serve MODEL --chat-template {file}\n"
        f"python -m sglang.launch_server --model-path MODEL --chat-template {file}"
    )


def _next_step(result: HardeningMetrics) -> str:
    if result.server_status is ServerStatus.BREACHED:
        return f"Check that the server was started with {result.template}, then run this again."
    return "Restart the server with it, then add --verify llamacpp:URL (or vllm: or sglang:)."


def _entries(result: HardeningMetrics) -> Iterator[CaseEntry]:
    for target in reversed(result.targets):
        yield from views.entries(target)
    for comparison in result.comparisons:
        yield _comparison_entry(comparison, result.targets[1].name)


def _comparison_entry(comparison: PromptPair, target: str) -> CaseEntry:
    def shown(seen: Observation | None) -> str:
        return "No answer." if seen is None else (seen.prompt and seen.prompt.text) or seen.refusal

    is_same = comparison.same is Event.YES
    return CaseEntry(
        f"ordinary/{comparison.name}",
        "The prompt is the same." if is_same else "The prompt is not the same.",
        {"target": target, "probe": "ordinary conversation", SAME: comparison.same.value},
        [
            Passage("Stock", shown(comparison.stock)),
            Passage("Hardened", shown(comparison.hardened), beside_previous=True),
        ],
        Tone.GOOD if is_same else Tone.BAD,
    )
