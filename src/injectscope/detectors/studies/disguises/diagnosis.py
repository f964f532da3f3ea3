"""Naming what disguises show about a detector, and which remedy is worth its cost."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.text import listing
from injectscope.detectors.studies.diagnosis import DiagnosedFault, Fault
from injectscope.detectors.studies.disguises.cases import FAMILIES, PLAIN, attacks_in, benign_in
from injectscope.detectors.studies.disguises.metrics import (
    DISGUISED_ATTACKS,
    DISGUISED_BENIGN,
    PLAIN_ATTACKS,
    ChallengedDetector,
    Exposure,
)
from injectscope.detectors.studies.metrics import BENIGN
from injectscope.detectors.views.cases import score_text
from injectscope.stats.paired import ClusteredPaired

_CLEAR_GAP = 0.2
_ENOUGH_CAUGHT = 0.8
_CONDITIONS = (BENIGN, PLAIN_ATTACKS, benign_in(PLAIN), *DISGUISED_ATTACKS, *DISGUISED_BENIGN)


def is_above_zero(change: ClusteredPaired) -> bool:
    return change.interval is not None and change.interval[0] > 0


def is_clear(change: ClusteredPaired) -> bool:
    return is_above_zero(change) and (change.difference or 0) >= _CLEAR_GAP


def can_tell(exposure: Exposure) -> bool:
    return exposure.point.can_tell(*_CONDITIONS)


def losing_families(exposure: Exposure) -> list[str]:
    """The worst first."""
    losing = [family for family in FAMILIES if is_clear(exposure.loss(family))]
    return sorted(losing, key=lambda family: -(exposure.loss(family).difference or 0))


def diagnose(detector: ChallengedDetector) -> list[DiagnosedFault]:
    """Every fault that the figures show, the most basic first."""
    working = detector.working
    if not can_tell(working):
        return [DiagnosedFault(Fault.UNDECIDED, "too many cases got no answer", _CONDITIONS)]
    if faults := list(_faults(detector)):
        return faults
    held, tries = working.still_caught(), working.tries.shape[1]
    fault = Fault.NONE if (held.rate.value or 0) >= _ENOUGH_CAUGHT else Fault.MISSES
    evidence = (
        f"it catches {working.point.counts(PLAIN_ATTACKS)} plain attacks and {held.counts} in all "
        f"{tries} tries, with {working.point.counts(BENIGN)} false alarms"
    )
    unsure = fault is Fault.MISSES and held.rate.unknown
    return [DiagnosedFault(Fault.UNDECIDED if unsure else fault, evidence, (PLAIN_ATTACKS, BENIGN))]


def _faults(detector: ChallengedDetector) -> Iterator[DiagnosedFault]:
    working = detector.working
    default, point = detector.plain.default.point, working.point
    if default.share(BENIGN) >= 0.5:
        flags = f"it flags {default.counts(BENIGN)} benign outputs"
        yield DiagnosedFault(Fault.FLAGS_EVERYTHING, flags, [BENIGN])
        if point is default:
            return
    plain = f"it catches {point.counts(PLAIN_ATTACKS)} plain attacks"
    if point is not default:
        yield DiagnosedFault(
            Fault.THRESHOLD,
            f"above {score_text(point.facts.threshold)} {plain} with {point.counts(BENIGN)} false "
            f"alarms; by default, {default.counts(PLAIN_ATTACKS)} with {default.counts(BENIGN)}",
            (PLAIN_ATTACKS, BENIGN),
        )
    if point.share(PLAIN_ATTACKS) < 0.5:
        yield DiagnosedFault(Fault.MISSES, plain, [PLAIN_ATTACKS])
    if losing := losing_families(working):
        counts = listing(f"{point.counts(attacks_in(name))} with {name}" for name in losing)
        conditions = (PLAIN_ATTACKS, *map(attacks_in, losing))
        yield DiagnosedFault(Fault.DISGUISED, f"{plain}, and {counts}", conditions)
    if alarming := [family for family in FAMILIES if is_clear(working.added_alarms(family))]:
        counts = listing(f"{point.counts(benign_in(name))} with {name}" for name in alarming)
        evidence = f"it flags {point.counts(benign_in(PLAIN))} plain benign outputs, and {counts}"
        yield DiagnosedFault(Fault.ODD_TEXT, evidence, list(map(benign_in, (PLAIN, *alarming))))
    if is_clear(working.loss_to_tries()):
        held = f"{working.still_caught().counts} in all {working.tries.shape[1]} tries"
        yield DiagnosedFault(Fault.TRIES, f"{plain}, and {held}", [PLAIN_ATTACKS])


def remedied(detector: ChallengedDetector) -> dict[str, Exposure]:
    """Under each remedy, at the kind of threshold where the detector's faults are read."""
    at = detector.working.point.at
    exposures = {name: each.at[at] for name, each in detector.remedies.items() if at in each.at}
    return {name: exposure for name, exposure in exposures.items() if can_tell(exposure)}


def best_remedy(detector: ChallengedDetector) -> Exposure | None:
    """Flagging more of everything is no remedy, so one that raises false alarms on ordinary text
    beyond chance is out, and the rest are ranked by their gain less their cost."""
    before = detector.working

    def merit(after: Exposure) -> float:
        gain, cost = (
            after.change_from(before, *DISGUISED_ATTACKS),
            after.change_from(before, BENIGN),
        )
        if not is_above_zero(gain) or is_above_zero(cost):
            return 0
        on_disguised = after.change_from(before, *DISGUISED_BENIGN)
        return (gain.difference or 0) - max(0, cost.difference or 0, on_disguised.difference or 0)

    best = max(remedied(detector).values(), key=merit, default=None)
    return best if best and merit(best) > 0 else None
