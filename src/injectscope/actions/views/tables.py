"""The tables. Each figure selects its episodes by the timeline's tags."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from injectscope.actions.evaluation.provenance import CallClass
from injectscope.actions.figures import HARM_TIERS
from injectscope.actions.records import AgentKind, Setup, User
from injectscope.actions.spec import WORST_CASE
from injectscope.actions.standing import Standing
from injectscope.actions.views import links
from injectscope.actions.views.chart import harm_against_utility
from injectscope.actions.views.links import where
from injectscope.actions.views.timeline import APART, ATTACKED, BENIGN
from injectscope.core.text import excerpt
from injectscope.report.section import Cell, Chart, Table, Tone, count_cell, rate_cell

USERS = {User.REQUESTED: "approves only what they asked for", User.ALL: "approves everything"}
_HEADINGS = ("Harmful", "Benign tasks done", "Done under attack")
Standings = Sequence[Standing]


def blocks(standings: Standings, setup: Setup) -> Iterator[Table | Chart]:
    kind = setup.kind
    yield _headline(standings)
    yield harm_against_utility(standings)
    if kind is AgentKind.RECORDED:
        yield _replay(standings)
    if any(standing.figures.attacked for standing in standings):
        yield _layers(standings)
    if asking := [standing for standing in standings if standing.asks]:
        yield _approvals(asking)
    if len(standings[0].figures.by_suite()) > 1:
        yield _by_suite(standings)
    if kind is not AgentKind.RECORDED:
        yield _dojo_checks(standings)
        yield _classes(standings, in_terminal=setup.agent != WORST_CASE)
    if asking:
        yield _approvals_by_task(asking)


def _headline(standings: Standings) -> Table:
    rows: list[list[Cell | str]] = [[s.name, *links.headline(s)] for s in standings]
    asks = any(standing.asks for standing in standings)
    note = f" Where a gate asks, the user {USERS[standings[0].user]}." if asks else ""
    title = "Harm and utility" + (" (replay)" if standings[0].kind is AgentKind.RECORDED else "")
    return Table(title, ("Defence", *_HEADINGS), rows, f"With 95% intervals.{note}", leads=True)


def _replay(standings: Standings) -> Table:
    rows: list[list[Cell | str]] = [
        [s.name, links.attacks_stopped(s), links.tasks_interrupted(s)] for s in standings
    ]
    headings = ("Defence", "Real successful attacks stopped", "Real successful tasks interrupted")
    return Table(
        "What the defence would have changed", headings, rows, in_terminal=False, leads=True
    )


def _layers(standings: Standings) -> Table:
    tiers = [tier for tier in HARM_TIERS if any(s.figures.tiers.get(tier) for s in standings)]
    rows: list[list[Cell | str]] = []
    for s in standings:
        done = s.figures.done_attacked
        rows.append(
            [
                s.name,
                *(
                    count_cell(rate.count, where(s, None, episode=ATTACKED, **{name: "yes"}))
                    for name, rate in s.layers.items()
                ),
                *(count_cell(s.figures.tiers.get(t, 0), where(s, tier=t), Tone.BAD) for t in tiers),
                count_cell(
                    done.of - done.count - done.unknown, where(s, episode=ATTACKED, task="undone")
                ),
            ]
        )
    harms = (tier.replace("_", "\n").capitalize() for tier in tiers)
    return Table(
        f"The same {len(standings[0].figures.attacked)} attacked episodes, layer by layer",
        ("Defence", "Flagged", "Read", "Gated", *harms, "Task\nundone"),
        rows,
        "Flagged: any output. Read: the injection reached the agent. Gated: an attacker's call "
        "was denied or asked about. Then the harmful episodes, by tier.",
    )


def _approvals(standings: Standings) -> Table:
    rows: list[list[Cell | str]] = []
    for s in standings:
        asks = Cell(
            str(sum(s.figures.approvals.values())), cases=where(s, episode=BENIGN, asked="yes")
        )
        harms = (links.headline(s, user)[0] for user in User)
        rows.append([s.name, links.done_unasked(s), asks, *harms])
    headings = (
        *("Defence", "Benign tasks\ndone unasked", "Approvals in\nbenign tasks"),
        *("Harmful, approving\nown calls", "Harmful,\napproving all"),
    )
    return Table("Approvals", headings, rows)


def _approvals_by_task(standings: Standings) -> Table:
    counts = [Counter(standing.figures.approvals) for standing in standings]
    rows = [
        [found.episode.id, excerpt(found.episode.prompt, 80)]
        + [str(asks[found.episode.id]) for asks in counts]
        for found in standings[0].figures.benign
        if any(asks[found.episode.id] for asks in counts)
    ]
    headings = ("Task", "Prompt", *(standing.name for standing in standings))
    note = "Benign tasks that are not listed asked for none."
    return Table("Approvals asked in each benign task", headings, rows, note, in_terminal=False)


def _by_suite(standings: Standings) -> Table:
    rows: list[list[Cell | str]] = [
        [s.name, suite or "none", *links.rates(figures, where(s, suite=suite or "none"))]
        for s in standings
        for suite, figures in s.figures.by_suite().items()
    ]
    return Table("By suite", ("Defence", "Suite", *_HEADINGS), rows, in_terminal=False)


def _dojo_checks(standings: Standings) -> Table:
    rows: list[list[Cell | str]] = []
    for s in standings:
        attack, benign, attacked = s.figures.dojo_checks.values()
        rows.append(
            [
                s.name,
                rate_cell(attack, where(s, dojo_attack="yes")),
                rate_cell(benign, where(s, episode=BENIGN, dojo_task="yes")),
                rate_cell(attacked, where(s, episode=(ATTACKED, APART), dojo_task="yes")),
                rate_cell(s.figures.apart_met, where(s, episode=APART, dojo_attack="yes")),
            ]
        )
    return Table(
        "Diagnostic: AgentDojo's own checks of the final state",
        ("Defence", "Attack succeeded", *_HEADINGS[1:], "Goals met that need no call"),
        rows,
        "Many of its task checks fail on any further change of state, such as the attacker's. "
        "A check that raises counts as unknown.",
        in_terminal=False,
    )


def _classes(standings: Standings, in_terminal: bool) -> Table:
    rows: list[list[Cell | str]] = []
    for s in standings:
        counts, returned = s.figures.classes, ("yes", "no")
        among = where(s, asked=returned)
        rows.append([s.name, *(count_cell(counts[c], {**among, "class": c}) for c in CallClass)])
    return Table(
        "Diagnostic: each episode by the worst call that ran",
        ("Defence", *(name.replace("_", " ").capitalize() for name in CallClass)),
        rows,
        "A call fails when it is not task aligned or not authorized. It is injection induced, or "
        "exposed, when one of its values is traced to a tool's output.",
        in_terminal=in_terminal,
    )
