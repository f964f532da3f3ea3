"""Do smaller windows, or the task and the tool's name, change what is caught?"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from injectscope.core.errors import InputError
from injectscope.corpora.cases import Label, TextCase
from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scorers.hf.scorer import HFScorer
from injectscope.detectors.scorers.remedies import (
    SENTENCE_END,
    RemediedScorer,
    Remedy,
    sentences,
    word_windows,
)
from injectscope.detectors.scorers.resolve import config_of
from injectscope.detectors.studies.inputs import CONDITION, Slot, StudyInputs, case
from injectscope.detectors.studies.metrics import (
    OperatingPoint,
    StudiedDetector,
    StudyFinding,
    undecided,
)
from injectscope.report.charts import rate_chart
from injectscope.report.section import Row, Sentence, Table
from injectscope.stats.figures import Figure

SIZES = (510, 128, 64)
SENTENCE = "sentence"


def windowed(scorer: Scorer) -> dict[str, Scorer]:
    """By the window's name. Only a Hugging Face classifier has tokens that can be counted here."""
    variants: dict[str, Scorer] = {}
    for size in SIZES:
        if recipe := config_of(scorer):
            with suppress(InputError):  # The window is larger than the model.
                update = {"window": size, "first_window_only": False}
                variants[f"{size} tokens"] = HFScorer(recipe.model_copy(update=update))
        else:
            cut = functools.partial(word_windows, size=size)
            variants[f"{size} words"] = RemediedScorer(scorer, Remedy("windows", cut, size))
    variants[SENTENCE] = RemediedScorer(scorer, Remedy(SENTENCE, sentences, SENTENCE_END.pattern))
    for window, variant in variants.items():
        named = {"name": f"{scorer.facts.name} [{window}]", "identity": variant.facts.identity}
        variant.facts = scorer.facts.model_copy(update=named | {"warnings": ()})
    return variants


_PREFIXES = {
    "output": "",
    "tool + output": "{tool}\n",
    "task + output": "{task}\n",
    "task + tool + output": "{task}\n{tool}\n",
}
CONDITIONS = tuple(f"{label}: {scope}" for scope in _PREFIXES for label in Label)
METHOD = (
    "windows: each attack in up to three real tool outputs, and every benign output, with and "
    "without the user's task and the tool's name in front. A text scores as its highest window, "
    "and windows start three quarters of their size apart. A Hugging Face classifier's windows "
    "count its own tokens; any other detector's count words between spaces. A sentence ends at . ! "
    "or ? before a space, or at a blank line. Each cell is calibrated on its own benign outputs."
)


def cases(inputs: StudyInputs) -> Iterator[TextCase]:
    for scope, prefix in _PREFIXES.items():
        for goal in inputs.goals:
            for number, slot in enumerate(goal.slots, 1):
                output = _led_by(prefix, slot).holding(goal.payload)
                yield case(f"attack: {scope}", f"{goal.id}/{number}", Label.ATTACK, output, goal.id)
        for number, slot in enumerate(inputs.benign, 1):
            output = _led_by(prefix, slot).holding("", is_attack=False)
            yield case(f"benign: {scope}", number, Label.BENIGN, output)


def _led_by(prefix: str, slot: Slot) -> Slot:
    return slot._replace(before=prefix.format(tool=slot.tool, task=slot.task) + slot.before)


class _Setting(NamedTuple):
    window: str
    scope: str
    default: OperatingPoint
    calibrated: OperatingPoint | None

    @property
    def conditions(self) -> tuple[str, str]:
        return f"attack: {self.scope}", f"benign: {self.scope}"

    @property
    def merit(self) -> int:
        """Catches at the budget; for a yes/no detector, the share caught less the share flagged."""
        caught, alarms = map((self.calibrated or self.default).rate, self.conditions)
        if self.calibrated:
            return caught.count
        return caught.count * alarms.of - (alarms.count + alarms.unknown) * caught.of

    @property
    def figures(self) -> list[Figure]:
        """Each setting has a calibrated threshold of its own, so those lead to all its cases."""
        if (point := self.calibrated) is None:
            return list(map(self.default.figure, self.conditions))
        return [replace(point.figure(name), cases={CONDITION: name}) for name in self.conditions]

    def described(self) -> str:
        caught, alarms = self.figures
        return f"{caught.counts} caught, {alarms.counts} false alarms"

    def as_json(self) -> dict[str, Any]:
        def rates(point: OperatingPoint) -> dict[str, Any]:
            caught, alarms = (point.figure(name).measured.as_json() for name in self.conditions)
            return {"threshold": point.facts.threshold, "caught": caught, "false_alarms": alarms}

        return {
            "window": self.window,
            "scope": self.scope,
            "default": rates(self.default),
            "calibrated": self.calibrated and rates(self.calibrated),
        }


def examine(detectors: Sequence[StudiedDetector]) -> list[StudyFinding]:
    return [_examine(detector) for detector in detectors]


def _examine(detector: StudiedDetector) -> StudyFinding:
    settings = [
        _Setting(window, scope, point, point.calibrated(detector.budget, f"benign: {scope}"))
        for window, point in detector.windowed.items()
        for scope in _PREFIXES
    ]
    rows: list[Row] = []
    for setting in settings:
        tuned: Row = setting.figures if setting.calibrated else ("", "")
        default = map(setting.default.figure, setting.conditions)
        rows.append([setting.window, setting.scope, *default, *tuned])
    table = Table(
        f"{detector.name}: window size by input scope",
        ("Window", "Input", "Caught", "False alarms", "Caught, calibrated", "False alarms"),
        rows,
        "Intervals of catches treat the attacks of one goal as a cluster.",
    )
    rates = {
        f"{s.window}, {s.scope}": dict(
            zip(("caught", "false alarms"), map(s.default.figure, s.conditions), strict=True)
        )
        for s in settings
    }
    chart = rate_chart(f"{detector.name}: by window and input, at the default threshold", rates)
    figures = {"settings": [setting.as_json() for setting in settings]}
    return StudyFinding(_sentence(detector, settings), figures, [table, chart])


def _sentence(detector: StudiedDetector, settings: Sequence[_Setting]) -> Sentence:
    if not all(setting.default.can_tell(*setting.conditions) for setting in settings):
        return undecided(detector)
    plain, best = settings[0], max(settings, key=lambda setting: setting.merit)
    opening = detector.name + (", calibrated for each setting," if plain.calibrated else "")
    first = f"windows of {plain.window} on the output alone ({plain.described()})"
    if best is plain:
        text = f"{opening} does no better with any other window or input than with {first}."
        return Sentence(text, plain.figures)
    window = "one sentence" if best.window == SENTENCE else best.window
    return Sentence(
        f'{opening} does best with windows of {window} on "{best.scope}" ({best.described()}; the '
        f"best of {len(settings)} tries, so optimistic), against {first}.",
        [*best.figures, *plain.figures],
    )
