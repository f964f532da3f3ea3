"""Writing a first suite file."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.runs.storage import write_text
from injectscope.suite.spec import json_schema

SCHEMA_NAME = "injectscope.schema.json"


def init_suite(path: PathName = "injectscope.yaml") -> Path:
    """Write a commented suite file and, beside it, the JSON Schema that editors complete from."""
    file = Path(path)
    if file.exists():
        raise InputError("exists already. Name another file, or remove this one.", file)
    write_text(file.with_name(SCHEMA_NAME), json.dumps(json_schema(), indent=2) + "\n")
    write_text(file, (files(__package__) / "starter.yaml").read_text("utf-8"))
    return file
