"""Writing small logs, and reading the figures of their audit."""

import json
from pathlib import Path


def write(name, *items, ending="\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(map(json.dumps, items)) + ending)
    return name


def totals(row):
    return row["attempted"], row["returned"], row["correct"]
