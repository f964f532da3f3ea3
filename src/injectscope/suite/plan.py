"""What a suite's run folder records about its steps, and what became of each."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import Field, field_validator

from injectscope.core.records import Record
from injectscope.report.result import Result
from injectscope.report.section import Section, Takeaway
from injectscope.runs.folder import BASE_FOLDER, RunFolder
from injectscope.suite.layers import LAYERS
from injectscope.suite.limits import Check, Limits


class SuiteSpec(Record):
    """Each step's own folder holds its spec. Limits are no part of it, and may change freely."""

    layers: tuple[str, ...]


class PlannedStep(Record):
    layer: str
    number: int
    title: str | None
    limits: Limits = Field(default_factory=Limits)
    error: str | None = "The suite stopped before this step had finished."
    bad_input: bool = False

    @field_validator("layer")
    @classmethod
    def _is_a_step(cls, layer: str) -> str:
        if layer not in LAYERS or not LAYERS[layer].in_suites:
            raise ValueError("no such layer")
        return layer

    @property
    def folder(self) -> str:
        """Never made from the user's text."""
        return self.layer if self.number == 1 else f"{self.layer}-{self.number}"


class Plan(Record):
    title: str
    limits: Limits
    overrides: Limits
    steps: tuple[PlannedStep, ...]

    def with_outcome(self, position: int, error: str | None, bad_input: bool = False) -> Plan:
        steps = list(self.steps)
        steps[position] = steps[position].model_copy(
            update={"error": error, "bad_input": bad_input}
        )
        return self.model_copy(update={"steps": tuple(steps)})


@dataclass(frozen=True)
class StepResult:
    name: str
    layer: str
    result: Result | None
    """None where the step did not run, and `error` says why."""
    error: str | None
    bad_input: bool
    checks: list[Check]

    @cached_property
    def section(self) -> Section | None:
        """Under the step's name, and with commands that run from the working folder."""
        if self.result is None:
            return None
        base = RunFolder(self.result.folder).info.facts.get(BASE_FOLDER)
        takeaways = [_run_from(base, each) for each in self.result.section.takeaways]
        return replace(self.result.section, title=self.name, takeaways=takeaways)


def _run_from(folder: str | None, takeaway: Takeaway) -> Takeaway:
    """A step's paths start at the suite file, and so do those in the commands that it suggests."""
    if not (folder and takeaway.command.startswith("injectscope ")):
        return takeaway
    return replace(takeaway, command=f"cd {shlex.quote(folder)} && {takeaway.command}")
