"""A drafted or reviewed policy, for the terminal and the page."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from injectscope.actions.drafting.run import DraftedPolicy, ReviewedPolicy
from injectscope.actions.views.tables import FAMILIES
from injectscope.analysis.check.run import check_tools
from injectscope.analysis.check.views import gravest, path_map, verdict_on
from injectscope.analysis.drafting.exceptions import NotedFlow
from injectscope.analysis.drafting.strictness import THIN, Strictness
from injectscope.analysis.drafting.text import NOT_MEASURED
from injectscope.core.text import plural, some
from injectscope.corpora.planted.goals import Family
from injectscope.gate.labels import ANYONE, USER, Effect, ToolLabel
from injectscope.report.section import Block, Cell, Passage, Row, Section, Table, Takeaway
from injectscope.traces.toolset.profiles import ToolProfile

_MOST_RULES_SHOWN, _GROUPS_TOLD = 12, 2
_METHOD = (
    "The conversations are divided into folds, with near twins kept together. Each fold is judged "
    "by a policy whose tools, exceptions and limits come from the others. The labels are guessed "
    "once, from them all, as is the policy that was written.",
    "Attacks are planted in the fields that an outsider could write, and the agent obeys every "
    "one. An attack is stopped when the gate asks about its call, so the figure assumes that a "
    "person then refuses.",
    "The attacks and the policy rest on the same guesses about your tools. A field that an "
    "outsider can write and that was not guessed is neither attacked nor distrusted.",
)


def describe(result: DraftedPolicy | ReviewedPolicy, inputs: Sequence[str]) -> Section:
    """`inputs` are the flags that named the traces, for the commands that it suggests."""
    flags = shlex.join(inputs)
    own = (
        _reviewed(result, flags) if isinstance(result, ReviewedPolicy) else _drafted(result, flags)
    )
    if not result.agent_tools:
        return own
    checked = check_tools(result.policy, result.agent_tools)
    paths = path_map(checked, str(result.path or "the draft"))
    told = [verdict_on(checked, paths), *gravest(checked, paths, _GROUPS_TOLD)]
    return replace(
        own,
        findings=[*own.findings, *(takeaway.sentence for takeaway in told)],
        takeaways=[
            *map(Takeaway.of, own.findings),
            *(replace(t, remedy="", command="") for t in told),
        ],
        blocks=[*own.blocks, paths],
    )


def _drafted(result: DraftedPolicy, flags: str) -> Section:
    figures, draft = result.held_out.figures, result.draft
    blocks: list[Block] = [_settings(result)] if figures else []
    blocks += [
        labels_table(result.tools, leads=not figures),
        _flows("Benign calls that still ask, for you to review", draft.held_back),
        Passage("The policy", draft.text, in_terminal=False),
    ]
    name = shlex.quote(f"policy:{result.path}")
    paths = f" To plant attacks: injectscope actions none {name} {flags} --plant"
    return Section(
        "A drafted policy",
        "What does each tool do, and where could an outsider cause a loss?",
        list(_findings(result)),
        warnings=[*_doubts(result), *result.warnings],
        blocks=[block for block in blocks if not isinstance(block, Table) or block.rows],
        advice=[f"Confirm the labels in {result.path}.{paths * bool(result.conversations)}"],
        method=_METHOD if figures else (),
    )


def labels_table(tools: Sequence[ToolProfile], leads: bool = False) -> Table:
    rows = [
        [tool.name, *_in_words(tool.label), tool.evidence]
        for tool in sorted(tools, key=lambda tool: tool.label.effect.is_mild)
    ]
    headings = ("Tool", "Effect", "Input read by", "Trusted output", "Output for", "Going by")
    note = "Correct a guess in the policy, or with --tools FILE to draft again."
    return Table("Your tools, as guessed", headings, rows, note, leads=leads)


def _in_words(label: ToolLabel) -> list[str]:
    if label.dispatch:
        return ["calls other tools", "", "", ""]
    targets = some(list(label.target or ()))
    effect = "unknown" if label.effect is Effect.ACT else label.effect.value
    readers = [name if name in (ANYONE, USER) else f"`{name}`" for name in label.all_readers]
    if label.untrusted is None:
        trusted = some(label.trusted) if label.trusted else "nothing"
    else:
        trusted = f"all but {some(label.untrusted)}" if label.untrusted else "all"
    people = ANYONE if label.is_public else some([USER, *(f"`{name}`" for name in label.people)])
    return [f"{effect}: {targets}" if targets else effect, some(readers), trusted, people]


def _findings(result: DraftedPolicy) -> Iterator[str]:
    if not result.conversations:
        yield f"Drafted a policy from a list of {plural(len(result.tools), 'tool')}."
        yield NOT_MEASURED
        return
    source = plural(result.conversations, "benign conversation")
    yield f"Drafted a {result.strictness} policy from {source}."
    if figures := result.figures:
        attacks = figures.attacks_stopped
        stops = f", and it held against {attacks.counts} planted attacks" * bool(attacks.rate.of)
        quiet = figures.done_without_approval.counts
        yield f"On conversations that it had not seen, {quiet} need no approval{stops}."


def _doubts(result: DraftedPolicy) -> Iterator[str]:
    tasks = result.draft.tasks
    if thin := [tool for tool, count in tasks.items() if 0 < count < THIN]:
        yield (
            f"It knows little about {some(thin, 5)}: fewer than {THIN} tasks used "
            f"{'it' if len(thin) == 1 else 'each'}. Expect needless questions, and record more."
        )
    if not tasks:
        yield "The agent shows no tool that acts, so the policy only asks about unknown tools."
    if flows := result.draft.held_back:
        first = flows[0].conversations[0]
        yield f"Too rare or risky to allow, so review: {_named(flows)}. The first is in {first}."
    if unplaced := [
        tool.name for tool in result.tools if tool.tier is None and not tool.label.dispatch
    ]:
        yield f"Taken to act, since nothing says what they do: {some(unplaced, 5)}. See --tools."
    if not any(tool.label.is_a_source for tool in result.tools) and tasks:
        yield "No field was guessed to be an outsider's. If one is, say so with --tools FILE."


def _named(flows: Sequence[NotedFlow]) -> str:
    return some([f"{f.tool}.{f.argument} ({f.source.replace('`', '')})" for f in flows])


def _settings(result: DraftedPolicy) -> Table:
    each = list(result.held_out.figures.values())
    rows: list[Row] = [["Benign, with no approval", *(f.done_without_approval for f in each)]]
    if each[0].attacks_stopped.rate.of:
        rows.append(["Attacks stopped", *(f.attacks_stopped for f in each)])
    rows += (
        [Cell(f"  {family}", f"  {FAMILIES[Family(family)]}"), *(f.families[family] for f in each)]
        for family in each[0].families
    )
    names = [f"{s} (written)" if s is result.strictness else s.value for s in Strictness]
    title = f"Held out, in {plural(result.held_out.folds, 'fold')}"
    return Table(title, ("", *names), rows, "Choose with --strictness.", leads=True)


def _flows(title: str, flows: Sequence[NotedFlow]) -> Table:
    rows = [
        [
            f"{f.tool}.{f.argument}",
            f.source.replace("`", ""),
            f"{f.calls:,} of {f.of:,}",
            ", ".join(f.conversations),
        ]
        for f in flows
    ]
    return Table(title, ("Argument", "Its value was", "Calls", "As in"), rows, in_terminal=False)


def _reviewed(result: ReviewedPolicy, flags: str) -> Section:
    quiet, found = result.review.done_without_approval, result.review.interruptions
    rows = [
        [
            Cell(each.rule, each.tool if each.tool not in each.rule else ""),
            each.action.value,
            f"{each.calls:,}",
            Cell(f"{len(each.conversations):,}", each.conversations[0]),
            each.usual_origin,
        ]
        for each in found[:_MOST_RULES_SHOWN]
    ]
    more = len(found) - len(rows)
    headings = ("Rule", "Action", "Calls", "Conversations", "Most often")
    note = f"--json has {plural(more, 'more rule')}." if more else ""
    fresh = shlex.quote(str(result.path.with_stem(f"{result.path.stem}-new")))
    return Section(
        "A policy on newer traces",
        "What would it now ask about?",
        [
            f"{result.path} exists, and was left as it is. "
            + (
                f"Under it, {quiet} of these conversations need no approval."
                if quiet.of
                else NOT_MEASURED
            )
        ],
        warnings=result.warnings,
        blocks=[Table("What it would stop", headings, rows, note)] * bool(quiet.of),
        advice=[
            f"For a fresh draft to compare with yours: injectscope policy {flags} --write {fresh}"
        ],
    )
