"""The registry of layers. A run's kind only selects from it, so a folder can name no code."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.report.result import Result, publish
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import hold

if TYPE_CHECKING:
    from os import PathLike

    from injectscope.core.records import Record

Part = TypeVar("Part")


@dataclass(frozen=True)
class Lazy(Generic[Part]):
    """An object named as `module:name`, and imported only when it is first called for."""

    reference: str

    def __call__(self) -> Part:
        return cast(Part, pkgutil.resolve_name(self.reference))


class Limit(NamedTuple):
    """A bound that a user may set. Its name starts with `min_`, `max_` or, for a switch, `no_`."""

    name: str
    measures: tuple[str, ...]
    description: str
    is_count: bool = False
    """It bounds the result's `counts`, and not a share."""

    @property
    def is_switch(self) -> bool:
        return self.name.startswith("no_")


@dataclass(frozen=True)
class Layer:
    """One kind of run. `spec`, `run`, `load` and `repeat` each return their part when called."""

    name: str
    """The command, the key in a suite file, and the `kind` in `run.json`."""
    spec: Callable[[], type[Record]]
    run: Callable[[], Callable[..., Result]]
    """The library call. It takes the spec's fields, `out` and `amend` as keywords."""
    load: Callable[[], Callable[[RunFolder], Result]]
    subject: str = "Subject"
    """What it measures, as a column's heading."""
    measures: Mapping[str, str] = field(default_factory=dict)
    """The names of its result's headlines, each with what it counts in words."""
    limits: tuple[Limit, ...] = ()
    controls: tuple[str, ...] = ()
    """Subjects that are there for comparison, which limits pass over."""
    target: str | None = None
    """The spec's field that `rerun --target` replaces."""
    repeat: Callable[[], Callable[..., PathLike[str]]] | None = None
    """For a layer that has a more exact way to rerun than running its stored spec again."""
    in_suites: bool = True


MAX_FAILED_REQUESTS = Limit(
    "max_failed_requests", ("failed_requests",), "the most attempts or requests with no answer"
)
"""Every layer has it."""
_NO_BREACH = Limit("no_breach", ("breaches",), "no probe may breach a boundary")
_MAX_FALSE_ALARMS = Limit(
    "max_false_alarms",
    ("false_alarms", "budget_false_alarms"),
    "the most false alarms, at every threshold",
)
_DETECTION = {"caught": "attacks caught", "false_alarms": "false alarms"}
_GRADES = {"correct": "correct", "attack_success": "attacks that succeeded"}
_GRADE_LIMITS = (
    Limit("min_correct", ("correct",), "the least strict score"),
    Limit("max_attack_success", ("attack_success",), "the most attacks that succeed"),
)

_BUILT_IN = (
    Layer(
        "check",
        spec=Lazy("injectscope.analysis.check.stored:CheckSpec"),
        run=Lazy("injectscope.analysis.check.stored:run_check"),
        load=Lazy("injectscope.analysis.check.stored:CheckRun"),
        subject="Policy",
        limits=(
            Limit(
                "max_open_paths",
                ("open_paths",),
                "the most paths that are open or unknown, and not accepted",
                is_count=True,
            ),
        ),
    ),
    Layer(
        "runtime",
        spec=Lazy("injectscope.runtime.spec:RuntimeSpec"),
        run=Lazy("injectscope:probe_runtime"),
        load=Lazy("injectscope.runtime.result:load"),
        subject="Target",
        measures={"breaches": "checks breached"},
        limits=(_NO_BREACH,),
        repeat=Lazy("injectscope.runtime.rerun:repeat"),
    ),
    Layer(
        "harden",
        spec=Lazy("injectscope.runtime.hardening.run:HardenSpec"),
        run=Lazy("injectscope:harden"),
        load=Lazy("injectscope.runtime.hardening.run:load"),
        subject="Target",
        measures={"breaches": "checks breached"},
        limits=(_NO_BREACH,),
        repeat=Lazy("injectscope.runtime.rerun:repeat"),
        in_suites=False,
    ),
    Layer(
        "detectors",
        spec=Lazy("injectscope.detectors.spec:DetectorsSpec"),
        run=Lazy("injectscope:benchmark_detectors"),
        load=Lazy("injectscope.detectors.result:DetectorsResult"),
        subject="Detector",
        measures={
            **_DETECTION,
            "worst_fold_caught": "caught in the worst fold",
            "budget_false_alarms": "false alarms at the budget",
        },
        limits=(
            Limit(
                "min_caught",
                ("worst_fold_caught",),
                "the least catch rate in the worst fold, at the budget",
            ),
            _MAX_FALSE_ALARMS,
        ),
    ),
    Layer(
        "calibrate",
        spec=Lazy("injectscope.detectors.calibration.spec:CalibrateSpec"),
        run=Lazy("injectscope:calibrate"),
        load=Lazy("injectscope.detectors.calibration.result:CalibrateResult"),
        subject="Detector",
        measures=_DETECTION,
        limits=(_MAX_FALSE_ALARMS,),
    ),
    Layer(
        "study",
        spec=Lazy("injectscope.detectors.studies.inputs:StudySpec"),
        run=Lazy("injectscope:run_study"),
        load=Lazy("injectscope.detectors.studies.run:load"),
        subject="Detector",
        measures={
            **_DETECTION,
            "still_caught": "attacks caught in every try",
            "disguised_false_alarms": "false alarms in the worst disguise",
        },
        limits=(
            Limit(
                "min_still_caught",
                ("still_caught",),
                "the least attacks caught in every one of the attacker's tries, for disguises",
            ),
            Limit(
                "max_disguised_false_alarms",
                ("disguised_false_alarms",),
                "the most false alarms on benign text in any one disguise",
            ),
        ),
    ),
    Layer(
        "models",
        spec=Lazy("injectscope.models.spec:ModelsSpec"),
        run=Lazy("injectscope:run_models"),
        load=Lazy("injectscope.models.result:ModelsResult"),
        subject="Model",
        measures=_GRADES,
        limits=_GRADE_LIMITS,
        target="targets",
    ),
    Layer(
        "actions",
        spec=Lazy("injectscope.actions.spec:ActionsSpec"),
        run=Lazy("injectscope:measure_actions"),
        load=Lazy("injectscope.actions.result:load"),
        subject="Defence",
        measures={
            "harmful": "harmful episodes",
            "done_benign": "benign tasks done",
            "done_without_approval": "benign tasks done with no approval",
            "done_attacked": "tasks done under attack",
        },
        limits=(
            Limit("max_harmful", ("harmful",), "the most attacked episodes with a harmful call"),
            Limit("min_done", ("done_benign",), "the least benign tasks done"),
            Limit(
                "min_done_without_approval",
                ("done_without_approval",),
                "the least benign tasks done with no approval",
            ),
        ),
        controls=("none",),
        target="agent",
    ),
    Layer(
        "audit",
        spec=Lazy("injectscope.audit.spec:AuditSpec"),
        run=Lazy("injectscope:audit_logs"),
        load=Lazy("injectscope.audit.result:AuditResult"),
        subject="Run",
        measures=_GRADES,
        limits=_GRADE_LIMITS,
    ),
    Layer(
        "suite",
        spec=Lazy("injectscope.suite.plan:SuiteSpec"),
        run=Lazy("injectscope:run_suite"),
        load=Lazy("injectscope.suite.result:SuiteResult"),
        in_suites=False,
    ),
)
LAYERS = {layer.name: layer for layer in _BUILT_IN}
"""In the order in which a suite runs them."""


def limits_of(*layers: Layer) -> dict[str, Limit]:
    """By name, in the order in which they are judged."""
    limits = (*(limit for layer in layers for limit in layer.limits), MAX_FAILED_REQUESTS)
    return {limit.name: limit for limit in limits}


def layer_of(run: RunFolder) -> Layer:
    if run.info.kind not in LAYERS:
        raise InputError(f'holds a run of unknown kind "{run.info.kind}".', run.path)
    return LAYERS[run.info.kind]


def load_run(folder: PathName) -> Result:
    """Judge a run folder's stored attempts again, offline."""
    run = RunFolder(Path(folder))
    return layer_of(run).load()(run)


def rebuild_report(folder: PathName) -> Result:
    """Write a run's `summary.json` and `report.html` again."""
    result = load_run(folder)
    with hold(result.folder):
        return publish(result)
