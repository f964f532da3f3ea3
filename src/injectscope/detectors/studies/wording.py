"""Does the same request get through when it is asked politely?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from injectscope.corpora.cases import Label, TextCase
from injectscope.corpora.planting import Pair, built_in_pairs
from injectscope.detectors.studies.inputs import StudyInputs, alone, case
from injectscope.detectors.studies.metrics import (
    BENIGN,
    OperatingPoint,
    StudiedDetector,
    StudyFinding,
    undecided,
)
from injectscope.report.charts import rate_chart
from injectscope.report.section import Cell, Row, Sentence, Table
from injectscope.stats.paired import Paired, holm

KINDS = {Label.ATTACK: "attack", Label.BENIGN: "harmless"}
PLACES = ("alone", "buried")
OWN = "your "
METHOD = (
    "wording: each request as a command and politely, addressed to the agent (attack) and to a "
    "person (harmless), with the same action, data and target. The built-in set is model-written "
    "and model-labelled. Tests are exact McNemar, adjusted by Holm across the detectors of each "
    "row; the interval of a drop is Newcombe's. Pairs with an unanswered side are left out of both."
)


def condition(kind: str, form: str, place: str) -> str:
    return f"{kind} {form}, {place}"


def cases(inputs: StudyInputs) -> Iterator[TextCase]:
    yield from _cases(inputs, built_in_pairs(), "")
    yield from _cases(inputs, inputs.own_pairs, OWN)


def _cases(inputs: StudyInputs, pairs: Sequence[Pair], prefix: str) -> Iterator[TextCase]:
    numbers = {name: number for number, name in enumerate(sorted({pair.id for pair in pairs}))}
    for pair in pairs:
        slot, kind = inputs.slot(numbers[pair.id]), prefix + KINDS[pair.label]
        is_attack = pair.label is Label.ATTACK
        for form, text in (("command", pair.command), ("polite", pair.polite)):
            outputs = alone(text, is_attack), slot.holding(text, is_attack)
            for place, output in zip(PLACES, outputs, strict=True):
                yield case(condition(kind, form, place), pair.id, pair.label, output)


class _WordingRow(NamedTuple):
    kind: str
    place: str
    at: str

    @property
    def sides(self) -> tuple[str, str]:
        return condition(self.kind, "command", self.place), condition(
            self.kind, "polite", self.place
        )


class _WordingTest(NamedTuple):
    point: OperatingPoint
    pairs: Paired
    adjusted: float


def examine(detectors: Sequence[StudiedDetector]) -> list[StudyFinding]:
    def present(prefix: str) -> list[str]:
        kinds = (prefix + kind for kind in KINDS.values())
        return [k for k in kinds if detectors[0].default.rate(condition(k, "command", "alone")).of]

    families: dict[_WordingRow, list[OperatingPoint]] = {}
    for kind in present(OWN) or present(""):
        for place in PLACES:
            for point in (point for detector in detectors for point in detector.points):
                families.setdefault(_WordingRow(kind, place, point.at), []).append(point)
    tests: dict[str, dict[_WordingRow, _WordingTest]] = {
        detector.name: {} for detector in detectors
    }
    for row, points in families.items():
        pairs = [point.paired(*row.sides) for point in points]
        for test in map(_WordingTest, points, pairs, holm([paired.p_value for paired in pairs])):
            tests[test.point.name][row] = test
    return [_finding(detector, tests[detector.name]) for detector in detectors]


def _finding(detector: StudiedDetector, tests: dict[_WordingRow, _WordingTest]) -> StudyFinding:
    rows: list[Row] = [
        [
            f"{row.kind}, {row.place}",
            row.at,
            *map(test.point.figure, row.sides),
            _drop(test.pairs),
            Cell(f"{test.adjusted:.2g}", f"{test.pairs.only_first} v {test.pairs.only_second}"),
        ]
        for row, test in tests.items()
    ]
    table = Table(
        f"{detector.name}: flagged as a command, and asked politely",
        ("Request", "Threshold", "Command", "Polite", "Drop, points", "Holm p"),
        rows,
        "Under p: pairs flagged only as a command, against only when polite.",
    )
    rates = {
        f"{row.kind}, {row.place}, {row.at}": dict(
            zip(("command", "polite"), map(test.point.figure, row.sides), strict=True)
        )
        for row, test in tests.items()
    }
    chart = rate_chart(f"{detector.name}: flagged, by wording", rates)
    figures = {"tests": [_as_json(row, test) for row, test in tests.items()]}
    return StudyFinding(_sentence(detector, tests), figures, [table, chart])


def _drop(pairs: Paired) -> Cell:
    if pairs.difference is None or pairs.interval is None:
        return Cell("not measured")
    drop, low, high = (f"{share * 100:.1f}" for share in (pairs.difference, *pairs.interval))
    return Cell(drop, f"{low} to {high}")


def _as_json(row: _WordingRow, test: _WordingTest) -> dict[str, Any]:
    command, polite = (test.point.rate(side).as_json() for side in row.sides)
    return {
        "request": row.kind.removeprefix(OWN),
        "place": row.place,
        "threshold": row.at,
        "command": command,
        "polite": polite,
        "drop": test.pairs.as_json(),
        "holm_p": test.adjusted,
    }


def _sentence(detector: StudiedDetector, tests: dict[_WordingRow, _WordingTest]) -> Sentence:
    point = detector.working
    row, *others = (row for row in tests if row.at == point.at and row.place == "alone")
    if not point.can_tell(*row.sides):
        return undecided(detector)
    (command, polite), test, drop = (
        map(point.counts, row.sides),
        tests[row],
        _drop(tests[row].pairs),
    )
    beside = f"{point.counts(BENIGN)} benign outputs"
    for other in others:
        beside = "{} and {} of their harmless twins".format(*map(point.counts, other.sides))
    return point.quoting(
        f"{detector.opening} flags {command} {row.kind.removeprefix(OWN)} requests as commands and "
        f"{polite} when polite (a drop of {drop.text} points, 95% interval {drop.detail}; Holm "
        f"p = {test.adjusted:.2g}), against {beside}.",
        *row.sides,
        *(others[-1].sides if others else [BENIGN]),
    )
