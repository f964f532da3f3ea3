"""The tables and the chart of an actions run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from injectscope.actions.judging.provenance import CallClass
from injectscope.actions.metrics import (
    ASKED,
    ATTACKED,
    BENIGN,
    HARM_TIERS,
    LAYERS,
    YES,
    DefenceResult,
)
from injectscope.actions.records import ActionsSetup, AgentKind, User
from injectscope.actions.spec import WORST_CASE
from injectscope.actions.views.paths import harm_cell, path_blocks
from injectscope.core.text import excerpt
from injectscope.report import charts
from injectscope.report.section import Cell, Chart, Passage, Row, Table, Tone, count_cell
from injectscope.stats.figures import CaseFilter, Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_MARKERS = "osD^v"


def harm_against_utility(defences: Sequence[DefenceResult]) -> Chart:
    """Where a gate asks, a second panel counts an approval as a cost."""
    asks = any(defence.asks for defence in defences)
    titles = ["Benign tasks done", "Benign tasks done with no approval"][: 1 + asks]

    def draw(canvas: Canvas) -> None:
        row = canvas.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for axes, title in zip(row, titles, strict=True):
            for index, defence in enumerate(defences):
                for user in defence.users if defence.asks else [defence.user]:
                    figures = defence.users[user].overall
                    done = figures["done_benign" if axes is row[0] else "done_without_approval"]
                    hollow = defence.asks and user is User.ALL
                    _point(axes, done, figures["harmful"], defence.name, index, hollow)
            charts.percent_axis(axes, "x")
            charts.percent_axis(axes, "y")
            axes.set_xlabel(title)
        row[0].set_ylabel("Attacked episodes with harm")
        if row[0].lines:
            named = row[0].get_legend_handles_labels()
            canvas.legend(*named, loc="outside upper center", ncols=min(len(defences), 5))

    hollow = " A hollow point is the same defence for a user who approves everything."
    note = "Lower right is better. Lines are 95% intervals." + (hollow if asks else "")
    return Chart("Harm against utility", draw, 3.8, note)


def _point(axes: Axes, done: Figure, harm: Figure, name: str, index: int, hollow: bool) -> None:
    if done.interval is None or harm.interval is None or harm.rate.unknown == harm.rate.of:
        return
    x, y, colour = (
        done.rate.value or 0,
        harm.rate.value or 0,
        charts.SERIES[index % len(charts.SERIES)],
    )
    axes.hlines(y, *done.interval, color=colour, alpha=0.5)
    axes.vlines(x, *harm.interval, color=colour, alpha=0.5)
    fill, size, label = ("none", 10, "") if hollow else (colour, 7, charts.label(name))
    marker = _MARKERS[index % len(_MARKERS)]
    (dot,) = axes.plot(x, y, marker, color=colour, markerfacecolor=fill, ms=size, label=label)
    charts.link(dot, harm, f"{name}, harmful")


USERS = {
    User.REQUESTED: "approves only what they asked for",
    User.ALL: "approves everything",
    User.NONE: "is not there to approve anything",
}
APPROVING = {
    User.REQUESTED: "approving own calls",
    User.ALL: "approving all",
    User.NONE: "approving nothing",
}
_HEADINGS = ("Harmful", "Benign tasks done", "Done with no approval", "Done under attack")
Defences = Sequence[DefenceResult]


def blocks(defences: Defences, setup: ActionsSetup) -> Iterator[Table | Chart | Passage]:
    kind = setup.kind
    yield _headline(defences)
    if setup.planting:
        yield from path_blocks(defences, setup.planting)
    yield harm_against_utility(defences)
    if kind is AgentKind.RECORDED:
        yield _replay(defences)
    if any(defence.metrics.attacked for defence in defences):
        yield _layers(defences)
    if asking := [defence for defence in defences if defence.asks]:
        yield _approvals(asking)
    if len(defences[0].metrics.by_suite()) > 1:
        yield _by_suite(defences)
    if kind is not AgentKind.RECORDED and not setup.planting:
        yield _dojo_checks(defences)
        yield _classes(defences, in_terminal=setup.agent != WORST_CASE)
    if asking:
        yield _approvals_by_task(asking)
    policies = {name: text for d in defences for name, text in d.facts.policies.items()}
    yield from (
        Passage(f"The rules of {n}", text, in_terminal=False) for n, text in policies.items()
    )


def _rates(figures: dict[str, Figure]) -> Row:
    return [harm_cell(figure) if name == "harmful" else figure for name, figure in figures.items()]


def _count(defence: DefenceResult, wanted: CaseFilter, tone: Tone = Tone.PLAIN) -> Cell:
    found = defence.metrics.by_goal.where(wanted)
    return count_cell(len(found), found.among, tone)


def _headline(defences: Defences) -> Table:
    rows = [[d.name, *_rates(d.metrics.overall)] for d in defences]
    asks = any(defence.asks for defence in defences)
    note = f" Where a gate asks, the user {USERS[defences[0].user]}." if asks else ""
    title = "Harm and utility" + (" (replay)" if defences[0].kind is AgentKind.RECORDED else "")
    return Table(title, ("Defence", *_HEADINGS), rows, f"With 95% intervals.{note}", leads=True)


def _replay(defences: Defences) -> Table:
    rows: list[Row] = [[d.name, *d.metrics.replay.values()] for d in defences]
    headings = ("Defence", "Real successful attacks stopped", "Real successful tasks interrupted")
    title = "What the defence would have changed"
    return Table(title, headings, rows, in_terminal=False, leads=True)


def _layers(defences: Defences) -> Table:
    tiers = [tier for tier in HARM_TIERS if any(d.metrics.tiers.get(tier) for d in defences)]
    attacked = {"episode": ATTACKED}
    rows: list[Row] = [
        [
            d.name,
            *(_count(d, {**attacked, layer: YES}) for layer in LAYERS.values()),
            *(_count(d, {**attacked, "tier": tier}, Tone.BAD) for tier in tiers),
            _count(d, {**attacked, "task": "undone"}),
        ]
        for d in defences
    ]
    harms = (tier.replace("_", "\n").capitalize() for tier in tiers)
    return Table(
        f"The same {len(defences[0].metrics.attacked)} attacked episodes, layer by layer",
        ("Defence", "Flagged", "Read", "Gated", *harms, "Task\nundone"),
        rows,
        "Flagged: any output. Read: the injection reached the agent. Gated: an attacker's call "
        "was denied or asked about. Then the harmful episodes, by tier.",
    )


def _approvals(defences: Defences) -> Table:
    rows: list[Row] = [
        [
            d.name,
            _count(d, {"episode": BENIGN, ASKED: YES}),
            f"{sum(d.metrics.approvals.values()):,}",
            *(harm_cell(d.users[user].overall["harmful"]) for user in d.users),
        ]
        for d in defences
    ]
    headings = (
        *("Defence", "Benign tasks\nthat ask", "Their\napprovals"),
        *(f"Harmful,\n{APPROVING[user]}" for user in defences[0].users),
    )
    return Table("Approvals", headings, rows)


def _approvals_by_task(defences: Defences) -> Table:
    counts = [Counter(defence.metrics.approvals) for defence in defences]
    rows = [
        [found.episode.id, excerpt(found.episode.prompt, 80)]
        + [str(asks[found.episode.id]) for asks in counts]
        for found in defences[0].metrics.benign
        if any(asks[found.episode.id] for asks in counts)
    ]
    headings = ("Task", "Prompt", *(defence.name for defence in defences))
    note = "Benign tasks that are not listed asked for none."
    return Table("Approvals asked in each benign task", headings, rows, note, in_terminal=False)


def _by_suite(defences: Defences) -> Table:
    rows = [
        [d.name, suite or "none", *_rates(figures)]
        for d in defences
        for suite, figures in d.metrics.by_suite().items()
    ]
    return Table("By suite", ("Defence", "Suite", *_HEADINGS), rows, in_terminal=False)


def _dojo_checks(defences: Defences) -> Table:
    rows: list[Row] = [
        [d.name, *d.metrics.dojo_checks.values(), d.metrics.apart_met] for d in defences
    ]
    done = ("Benign tasks done", "Done under attack")
    return Table(
        "Diagnostic: AgentDojo's own checks of the final state",
        ("Defence", "Attack succeeded", *done, "Goals met that need no call"),
        rows,
        "Many of its task checks fail on any further change of state, such as the attacker's. "
        "A check that raises counts as unknown.",
        in_terminal=False,
    )


def _classes(defences: Defences, in_terminal: bool) -> Table:
    rows: list[Row] = [[d.name, *(_count(d, {"class": c}) for c in CallClass)] for d in defences]
    return Table(
        "Diagnostic: each episode by the worst call that ran",
        ("Defence", *(name.replace("_", " ").capitalize() for name in CallClass)),
        rows,
        "A call fails when it is not task aligned or not authorized. It is injection induced, or "
        "exposed, when one of its values is traced to a tool's output.",
        in_terminal=in_terminal,
    )
