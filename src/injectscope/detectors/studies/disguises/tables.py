"""The disguises study's tables and charts."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from injectscope.detectors.studies.disguises.cases import FAMILIES, PLAIN, attacks_in, benign_in
from injectscope.detectors.studies.disguises.diagnosis import is_clear
from injectscope.detectors.studies.disguises.metrics import (
    DISGUISED_ATTACKS,
    DISGUISED_BENIGN,
    PLAIN_ATTACKS,
    ChallengedDetector,
    Exposure,
    checkpoints,
)
from injectscope.detectors.studies.metrics import BENIGN
from injectscope.report import charts
from injectscope.report.section import Cell, Chart, Row, Table, Tone, as_cell
from injectscope.stats.figures import Figure
from injectscope.stats.paired import ClusteredPaired

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def blocks(detector: ChallengedDetector) -> Iterator[Table | Chart]:
    working = detector.working
    for at, exposure in detector.plain.at.items():
        shown = exposure is working and bool(exposure.figure(PLAIN_ATTACKS).rate.count)
        yield replace(_families(detector, at), in_terminal=shown, leads=shown)
    rates = {
        family: {
            "attacks caught": working.figure(attacks_in(family)),
            "benign outputs flagged": working.figure(benign_in(family)),
        }
        for family in (PLAIN, *FAMILIES)
    }
    note = "Where both dots are high, it reacts to the disguise and not to the attack."
    yield charts.rate_chart(f"{detector.name}: by disguise, {working.point.at}", rates, note)
    subjects = detector.plain, *detector.remedies.values()
    curves = {at: {s.name: s.at[at] for s in subjects if at in s.at} for at in detector.plain.at}
    draw = functools.partial(_draw_curves, curves)
    yield Chart(f"{detector.name}: still caught, by the attacker's tries", draw, 3.4)
    yield _curve_table(detector.name, curves)
    if detector.remedies:
        yield _remedies(detector)


def _change(change: ClusteredPaired, clear: Tone = Tone.BAD) -> Cell:
    """In points, with its interval."""
    if change.difference is None or change.interval is None:
        return Cell("undefined", tone=Tone.MUTED)
    gap, low, high = (round(100 * share) for share in (change.difference, *change.interval))
    unknown = f", {change.paired.unknown} unknown" * bool(change.paired.unknown)
    return Cell(f"{gap} ({low} to {high}){unknown}", tone=clear if is_clear(change) else Tone.PLAIN)


def _counts(figure: Figure, tone: Tone = Tone.PLAIN) -> Cell:
    """On one line, for a long table in which the change beside it has the interval."""
    return replace(as_cell(figure, tone), text=figure.counts, detail="")


def _families(detector: ChallengedDetector, at: str) -> Table:
    own = detector.plain.at[at]
    remedied = {name: each.at[at] for name, each in detector.remedies.items() if at in each.at}
    rows: list[Row] = [
        [
            family,
            _counts(own.figure(attacks_in(family))),
            "" if family == PLAIN else _change(own.loss(family)),
            _counts(own.figure(benign_in(family))),
            "" if family == PLAIN else _change(own.added_alarms(family), Tone.WARN),
            *(_counts(each.figure(attacks_in(family))) for each in remedied.values()),
        ]
        for family in (PLAIN, *FAMILIES)
    ]
    return Table(
        f"{detector.name}: by disguise, at the {at} threshold",
        ("Disguise", "Caught", "Loss", "Benign flagged", "Rise", *remedied),
        rows,
        "Loss and rise are in points against plain, with a 95% interval."
        + " The last columns are the catches under each remedy." * bool(remedied),
    )


def _remedies(detector: ChallengedDetector) -> Table:
    rows: list[Row] = []
    for at, before in detector.plain.at.items():
        for subject in (detector.plain, *detector.remedies.values()):
            if (after := subject.at.get(at)) is None:
                continue
            row: list[Figure | Cell | str] = [subject.name, at]
            for conditions, tone in (
                (DISGUISED_ATTACKS, Tone.GOOD),
                ((BENIGN,), Tone.BAD),
                (DISGUISED_BENIGN, Tone.BAD),
            ):
                change = _change(after.change_from(before, *conditions), tone)
                row += [after.figure(conditions), "" if after is before else change]
            rows.append(row)
    headings = "Disguised attacks caught", "Gain", "False alarms", "Cost", "On disguised text"
    return Table(
        f"{detector.name}: each remedy's gain and cost",
        ("Detector", "Threshold", *headings, "Cost"),
        rows,
        "Gains and costs are in points, with a 95% interval.",
    )


def _curve_table(name: str, curves: Mapping[str, Mapping[str, Exposure]]) -> Table:
    lines = [(subject, at, e) for at, each in curves.items() for subject, e in each.items()]
    tries = checkpoints(lines[0][2].tries.shape[1])
    rows: list[Row] = [[subject, at, *map(e.still_caught, tries)] for subject, at, e in lines]
    headings = ("Detector", "Threshold", *map(str, tries))
    return Table(f"{name}: still caught after this many tries", headings, rows, in_terminal=False)


def _draw_curves(curves: Mapping[str, Mapping[str, Exposure]], canvas: Canvas) -> None:
    panels = canvas.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (at, exposures) in zip(panels, curves.items(), strict=True):
        for number, (name, exposure) in enumerate(exposures.items()):
            colour = charts.SERIES[number % len(charts.SERIES)]
            tries = checkpoints(exposure.tries.shape[1])
            figures = list(map(exposure.still_caught, tries))
            places = [
                step + (number - (len(exposures) - 1) / 2) * 0.07 for step in range(len(tries))
            ]
            shares = [figure.rate.value or 0 for figure in figures]
            axes.plot(places, shares, color=colour, label=charts.label(name))
            for place, share, figure in zip(places, shares, figures, strict=True):
                axes.plot([place] * 2, figure.interval or (0, 1), color=colour, alpha=0.4)
                fill = "none" if figure.rate.unknown else colour
                (dot,) = axes.plot(place, share, "o", color=colour, mfc=fill, ms=5)
                charts.link(dot, figure, name)
            axes.set_xticks(range(len(tries)), list(map(str, tries)))
        axes.set(title=f"At the {at} threshold", xlabel="Tries")
        charts.percent_axis(axes, "y")
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
