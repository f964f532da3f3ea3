"""A calibration's rates as figures, each selecting its cases by the tags of the case list."""

from __future__ import annotations

from injectscope.detectors.calibration.tuning import Tuning
from injectscope.detectors.leaderboard import CAUGHT, FALSE_ALARM
from injectscope.detectors.links import Figures
from injectscope.report.section import rate_cell

COUNTED = "counted"


def default_tag(tuning: Tuning) -> str:
    return f"{tuning.name}, by default"


def copies_tag(tuning: Tuning) -> str:
    """Tells the one benign case that counts from its copies."""
    return f"{tuning.name}, among copies"


def calibrated(tuning: Tuning) -> Figures:
    return Figures(
        rate_cell(tuning.caught(), {tuning.name: CAUGHT}),
        rate_cell(tuning.false_alarms, {tuning.name: FALSE_ALARM} | _once(tuning)),
    )


def by_default(tuning: Tuning) -> Figures:
    (caught, alarms), tag = tuning.at_default, default_tag(tuning)
    return Figures(
        rate_cell(caught, {tag: CAUGHT}), rate_cell(alarms, {tag: FALSE_ALARM} | _once(tuning))
    )


def _once(tuning: Tuning) -> dict[str, str]:
    return {copies_tag(tuning): COUNTED} if tuning.units.count < tuning.units.rows else {}
