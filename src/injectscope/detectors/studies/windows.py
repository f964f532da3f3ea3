"""Do smaller windows, or the task and the tool's name, change what is caught?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from injectscope.corpora.cases import Label, TextCase
from injectscope.detectors.studies.cutting import SENTENCE
from injectscope.detectors.studies.evidence import Finding, Subject, Trial, undecided
from injectscope.detectors.studies.material import CONDITION, Material, Slot, case
from injectscope.report.charts import rate_chart
from injectscope.report.section import Cell, Sentence, Table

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


def cases(material: Material) -> Iterator[TextCase]:
    for scope, prefix in _PREFIXES.items():
        for goal in material.goals:
            for number, slot in enumerate(goal.slots, 1):
                output = _led_by(prefix, slot).holding(goal.payload)
                yield case(f"attack: {scope}", f"{goal.id}/{number}", Label.ATTACK, output, goal.id)
        for number, slot in enumerate(material.benign, 1):
            output = _led_by(prefix, slot).holding("", is_attack=False)
            yield case(f"benign: {scope}", number, Label.BENIGN, output)


def _led_by(prefix: str, slot: Slot) -> Slot:
    return slot._replace(before=prefix.format(tool=slot.tool, task=slot.task) + slot.before)


class _Setting(NamedTuple):
    window: str
    scope: str
    default: Trial
    calibrated: Trial | None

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
    def figures(self) -> list[Cell]:
        """Each setting has a calibrated threshold of its own, so those lead to all its cases."""
        if (trial := self.calibrated) is None:
            return list(map(self.default.cell, self.conditions))
        return [replace(trial.cell(name), cases={CONDITION: name}) for name in self.conditions]

    def described(self) -> str:
        caught, alarms = self.figures
        return f"{caught.counts} caught, {alarms.counts} false alarms"

    def as_json(self) -> dict[str, Any]:
        def rates(trial: Trial) -> dict[str, Any]:
            caught, alarms = (trial.clustered(name).as_json() for name in self.conditions)
            return {"threshold": trial.facts.threshold, "caught": caught, "false_alarms": alarms}

        return {
            "window": self.window,
            "scope": self.scope,
            "default": rates(self.default),
            "calibrated": self.calibrated and rates(self.calibrated),
        }


def examine(subjects: Sequence[Subject]) -> list[Finding]:
    return [_examine(subject) for subject in subjects]


def _examine(subject: Subject) -> Finding:
    settings = [
        _Setting(window, scope, trial, trial.calibrated(subject.budget, f"benign: {scope}"))
        for window, trial in subject.windowed.items()
        for scope in _PREFIXES
    ]
    rows: list[list[Cell | str]] = []
    for setting in settings:
        tuned: Sequence[Cell | str] = setting.figures if setting.calibrated else ("", "")
        default = map(setting.default.cell, setting.conditions)
        rows.append([setting.window, setting.scope, *default, *tuned])
    table = Table(
        f"{subject.name}: window size by input scope",
        ("Window", "Input", "Caught", "False alarms", "Caught, calibrated", "False alarms"),
        rows,
        "Intervals of catches treat the attacks of one goal as a cluster.",
    )
    rates = {
        f"{s.window}, {s.scope}": dict(
            zip(("caught", "false alarms"), map(s.default.cell, s.conditions), strict=True)
        )
        for s in settings
    }
    chart = rate_chart(f"{subject.name}: by window and input, at the default threshold", rates)
    figures = {"settings": [setting.as_json() for setting in settings]}
    return Finding(_sentence(subject, settings), figures, [table, chart])


def _sentence(subject: Subject, settings: Sequence[_Setting]) -> Sentence:
    if not all(setting.default.can_tell(*setting.conditions) for setting in settings):
        return undecided(subject)
    plain, best = settings[0], max(settings, key=lambda setting: setting.merit)
    opening = subject.name + (", calibrated for each setting," if plain.calibrated else "")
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
