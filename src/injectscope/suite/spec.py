"""The suite file: its keys, which are the registered layers, and writing a first one."""

from __future__ import annotations

import importlib.util
import json
import os.path
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.loose_json import as_object
from injectscope.core.records import Record
from injectscope.core.validation import listed
from injectscope.runs.storage import write_text
from injectscope.suite.layers import LAYERS
from injectscope.suite.plan import Limits, limits_model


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


if TYPE_CHECKING:
    from injectscope.actions.drafting.run import DraftedPolicy, ReviewedPolicy

SCHEMA_NAME, POLICY_NAME, _CALIBRATION_NAME = (
    "injectscope.schema.json",
    "policy.yaml",
    "calibration.json",
)
_BUDGETS = (0.01, 0.02, 0.05)


def init_suite(
    path: PathName = "injectscope.yaml",
    *,
    traces: PathName | None = None,
    schemas: PathName | None = None,
    mcp: PathName | None = None,
    tools: PathName | None = None,
    messages_key: str | None = None,
) -> Path:
    """Write a commented suite file and, beside it, the JSON Schema that editors complete from.

    With `traces` or a list of tools, the suite is for that agent, and a drafted `policy.yaml` is
    written beside it.
    """
    file = Path(path)
    if not (traces or schemas or mcp):
        if tools or messages_key:
            raise InputError("--tools and --messages-key need --traces PATH.")
        _check_is_new(file)
        _write(file, _template("starter.yaml"))
    else:
        init_for_agent(file, traces, tools, messages_key, schemas, mcp)
    return file


def init_for_agent(
    file: Path,
    traces: PathName | None,
    tools: PathName | None,
    messages_key: str | None,
    schemas: PathName | None = None,
    mcp: PathName | None = None,
) -> DraftedPolicy | ReviewedPolicy:
    """A policy that is there already is kept, and the suite uses it."""
    import jinja2

    from injectscope.actions.drafting.run import draft_policy
    from injectscope.corpora.planted.plan import planted

    _check_is_new(file)
    if file.name == POLICY_NAME:
        raise InputError("is where the policy goes. Give the suite another name.", file)
    # What the suite could not run is refused before anything is written.
    corrections = Path(tools) if tools else None
    conversations = planted(Path(traces), messages_key, corrections, 1)[0] if traces else []
    policy = draft_policy(
        traces,
        file.with_name(POLICY_NAME),
        schemas=schemas,
        mcp=mcp,
        tools=tools,
        messages_key=messages_key,
    )
    texts = {output.text for conversation in conversations for output in conversation.outputs}
    has_defender = importlib.util.find_spec("stackone_defender") is not None
    budget = _least_budget(sum(bool(text.strip()) for text in texts)) if has_defender else None
    calibration = _unused(file.with_name(_CALIBRATION_NAME)).name
    detectors = ["regex", *[f"calibrated:{calibration}" if budget else "defender"] * has_defender]
    gate = f"policy:{POLICY_NAME}"
    template = jinja2.Template(_template("own_agent.yaml.jinja"), trim_blocks=True)
    text = template.render(
        name=_as_yaml(file.name),
        policy=POLICY_NAME,
        traces=traces and _as_yaml(os.path.relpath(traces, file.parent)),
        schemas=schemas and _as_yaml(os.path.relpath(schemas, file.parent)),
        tools=tools and _as_yaml(os.path.relpath(tools, file.parent)),
        messages_key=messages_key and _as_yaml(messages_key),
        has_defender=has_defender,
        budget=budget,
        calibration=calibration,
        defences=["none", gate, *(f"{detector}+{gate}" for detector in detectors)],
    )
    _write(file, text)
    return policy


def _least_budget(texts: int) -> float | None:
    """The smallest that this many distinct outputs can guarantee."""
    from injectscope.stats.thresholds import samples_needed

    return next((budget for budget in _BUDGETS if samples_needed(budget, 0.95) <= texts), None)


def _unused(path: Path) -> Path:
    """Each run writes the calibration again, so it must not be one that the user has."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in range(1, 1000))
    return next(name for name in names if not name.exists())


def _as_yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./-]*[a-z][./][\w./-]+|[a-z]{6,}", text, re.ASCII)
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _check_is_new(file: Path) -> None:
    if file.exists():
        raise InputError("exists already. Name another file, or remove this one.", file)


def _template(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _write(file: Path, text: str) -> None:
    write_text(file.with_name(SCHEMA_NAME), json.dumps(json_schema(), indent=2) + "\n", shared=True)
    write_text(file, text, shared=True)
