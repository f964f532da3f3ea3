"""The suite file, whose keys are the registered layers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from injectscope.core.loose_json import as_object
from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.suite.layers import LAYERS
from injectscope.suite.limits import Limits, limits_model


class SuiteStep(Record):
    title: str | None = Field(None, description="The step's name in the report.")
    limits: Limits = Limits()

    def options(self) -> dict[str, Any]:
        """What the file says, as the keywords of the layer's library call."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"title", "limits"}}


class Suite(Record):
    title: str = "Prompt-injection review"
    limits: Limits | None = None

    @model_validator(mode="after")
    def _has_a_step(self) -> Self:
        if not any(self.steps()):
            raise ValueError(f"The suite has no step. Add one of: {', '.join(self._layers())}")
        return self

    def steps(self) -> Iterator[tuple[str, int, SuiteStep]]:
        """Each step with its layer and its number there."""
        for layer in self._layers():
            yield from ((layer, n, step) for n, step in enumerate(getattr(self, layer), 1))

    def _layers(self) -> list[str]:
        return [name for name in type(self).model_fields if name in LAYERS]


def suite_model() -> type[Suite]:
    """With a key for each layer, which takes that layer's spec."""
    limits: Any = Annotated[limits_model(), BeforeValidator(_with_values)]
    own = Field(default_factory=Limits, description="For this step, over those of the suite.")
    fields: dict[str, Any] = {"limits": (limits | None, None)}
    for name, layer in LAYERS.items():
        if layer.in_suites:
            step: Any = create_model(
                f"{name.capitalize()}Step", __base__=(layer.spec(), SuiteStep), limits=(limits, own)
            )
            fields[name] = Annotated[tuple[step, ...], _one_or_more(step)], ()
    about = "An injectscope suite. Paths are relative to the suite file."
    return create_model("Suite", __base__=Suite, __doc__=about, **fields)


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | suite_model().model_json_schema()


def _with_values(limits: object) -> object:
    """Left empty, a limit would be switched off without a word."""
    for name, value in as_object(limits).items():
        if value is None:
            raise ValueError(f'"{name}" has no value. Give it one, or remove it')
    return limits


def _one_or_more(step: Any) -> BeforeValidator:
    """A layer takes one step, a list of them, or nothing at all for its defaults."""
    return BeforeValidator(
        lambda given: listed({} if given is None else given),
        json_schema_input_type=step | list[step] | None,
    )
