"""Writing a first suite file: on the benchmarks, or for the user's own agent."""

from __future__ import annotations

import importlib.util
import json
import os.path
import re
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.runs.storage import write_text
from injectscope.suite.spec import json_schema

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
    tools: PathName | None = None,
    messages_key: str | None = None,
) -> Path:
    """Write a commented suite file and, beside it, the JSON Schema that editors complete from.

    With `traces`, the suite is for that agent, and a drafted `policy.yaml` is written beside it.
    """
    file = Path(path)
    if traces is None:
        if tools or messages_key:
            raise InputError("--tools and --messages-key need --traces PATH.")
        _check_is_new(file)
        _write(file, _template("starter.yaml"))
    else:
        init_for_agent(file, traces, tools, messages_key)
    return file


def init_for_agent(
    file: Path, traces: PathName, tools: PathName | None, messages_key: str | None
) -> DraftedPolicy | ReviewedPolicy:
    """A policy that is there already is kept, and the suite uses it."""
    import jinja2

    from injectscope.actions.drafting.run import draft_policy
    from injectscope.corpora.planted.corpus import planted

    _check_is_new(file)
    if file.name == POLICY_NAME:
        raise InputError("is where the policy goes. Give the suite another name.", file)
    conversations, _, _ = planted(Path(traces), messages_key, Path(tools) if tools else None, 1)
    policy = draft_policy(
        traces, file.with_name(POLICY_NAME), tools=tools, messages_key=messages_key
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
        traces=_as_yaml(os.path.relpath(traces, file.parent)),
        tools=tools and _as_yaml(os.path.relpath(tools, file.parent)),
        messages_key=messages_key and _as_yaml(messages_key),
        has_defender=has_defender,
        budget=budget,
        calibration=calibration,
        defences=["none", gate, *(f"{detector}+{gate}" for detector in detectors)],
    )
    _write(file, text + "\n")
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
