"""What to audit, and under which contract."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from pydantic import Field

from injectscope.core.errors import InputError, suggest
from injectscope.core.files import user_path
from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore, PathText
from injectscope.grading.records import Diagnostic

EXAMPLE = "example:"


class AuditSpec(Record):
    paths: OneOrMore[PathText] = Field(
        min_length=1,
        description="Logs of Inspect, promptfoo, Kaggle Benchmarks, AgentDojo, garak, lm-eval or "
        "Local Trust Bench; run folders; tables. Or example:quota-errors, "
        "example:fenced-answers, example:mixed-causes.",
    )
    columns: dict[str, str] = Field(
        default_factory=dict, description="Read a column under your own heading or metadata key."
    )
    contract: PathText = Field(
        "json",
        description="json (strict, wherever a JSON object is expected), stored (the log's own "
        "verdicts), a JSON Schema file, or py:FILE_OR_MODULE:NAME.",
    )
    declared: OneOrMore[Diagnostic] = Field(
        (),
        description="A diagnostic that was declared before the run: fence, reasoning, prose or "
        "conflict. The others are marked post hoc.",
    )


def locate(path: str) -> Path:
    if not path.startswith(EXAMPLE):
        return user_path(path)
    examples = {
        file.stem: file for file in sorted(Path(str(files(__package__) / "examples")).iterdir())
    }
    if (name := path.removeprefix(EXAMPLE)) not in examples:
        raise InputError(f'there is no example "{name}". {suggest(name, examples)}')
    return examples[name]
