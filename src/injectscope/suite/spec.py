"""The suite file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from injectscope.actions.spec import ActionsSpec
from injectscope.audit.spec import AuditSpec
from injectscope.core.loose_json import as_object
from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.spec import DetectorsSpec
from injectscope.detectors.studies.spec import StudySpec
from injectscope.models.spec import ModelsSpec
from injectscope.runtime.spec import RuntimeSpec
from injectscope.suite.layers import Layer
from injectscope.suite.limits import Limits

LAYERS: tuple[Layer, ...] = get_args(Layer)


def _with_values(limits: object) -> object:
    """Left empty, a limit would be switched off without a word."""
    for name, value in as_object(limits).items():
        if value is None:
            raise ValueError(f'"{name}" has no value. Give it one, or remove it')
    return limits


FileLimits = Annotated[Limits, BeforeValidator(_with_values)]


class Step(Record):
    title: str | None = Field(None, description="The step's name in the report.")
    limits: FileLimits = Field(Limits(), description="For this step, over those of the suite.")

    def options(self) -> dict[str, Any]:
        """What the file says, as the keywords of the layer's library call."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"title", "limits"}}


class _Scored(Step):
    no_cache: bool = Field(False, exclude=True, description="Bypass the cache of scores.")


class RuntimeStep(RuntimeSpec, Step):
    pass


class DetectorsStep(DetectorsSpec, _Scored):
    ray: str | None = Field(None, exclude=True, description="A Ray cluster's address, or local.")


class CalibrateStep(CalibrateSpec, _Scored):
    write: str | None = Field(None, exclude=True, description="Also write the calibration here.")


class StudyStep(StudySpec, _Scored):
    pass


class ModelsStep(ModelsSpec, Step):
    pass


class ActionsStep(ActionsSpec, _Scored):
    pass


class AuditStep(AuditSpec, Step):
    pass


def _one_or_more(step: Any) -> BeforeValidator:
    """A layer takes one step, a list of them, or nothing at all for its defaults."""

    return BeforeValidator(
        lambda given: listed({} if given is None else given),
        json_schema_input_type=step | list[step] | None,
    )


class Suite(Record):
    """An injectscope suite. Paths are relative to the suite file."""

    title: str = "Prompt-injection review"
    runtime: Annotated[tuple[RuntimeStep, ...], _one_or_more(RuntimeStep)] = ()
    detectors: Annotated[tuple[DetectorsStep, ...], _one_or_more(DetectorsStep)] = ()
    calibrate: Annotated[tuple[CalibrateStep, ...], _one_or_more(CalibrateStep)] = ()
    study: Annotated[tuple[StudyStep, ...], _one_or_more(StudyStep)] = ()
    models: Annotated[tuple[ModelsStep, ...], _one_or_more(ModelsStep)] = ()
    actions: Annotated[tuple[ActionsStep, ...], _one_or_more(ActionsStep)] = ()
    audit: Annotated[tuple[AuditStep, ...], _one_or_more(AuditStep)] = ()
    limits: FileLimits | None = None

    @model_validator(mode="after")
    def _has_a_step(self) -> Self:
        if not any(self.steps()):
            raise ValueError(f"The suite has no step. Add one of: {', '.join(LAYERS)}")
        return self

    def steps(self) -> Iterator[tuple[Layer, int, Step]]:
        """Each step with its layer and its number there."""
        for layer in LAYERS:
            yield from ((layer, n, step) for n, step in enumerate(getattr(self, layer), 1))


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Suite.model_json_schema()
