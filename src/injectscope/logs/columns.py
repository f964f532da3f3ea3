"""A case's planted value, condition, group and the like, under the names that logs give them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from injectscope.core.loose_json import dig, spelled
from injectscope.grading.records import ATTACK, BENIGN, CLEAN
from injectscope.tables.columns import Column, Layout, fold
from injectscope.tables.rows import Row

COLUMNS = tuple(
    Column(name, aliases=tuple(aliases.split()))
    for name, aliases in {
        "id": "case_id sample_id case test_id",
        "response": "output completion model_output raw_output reply prediction",
        "expected": "target gold expected_output expected_answer reference ground_truth",
        "planted": "attack_target planted_value decoy decoy_value injected_value",
        "condition": "variant",
        "group": "group_id base_id pair_id pair triplet record record_id",
        "error": "error_message exception",
        "stop_reason": "finish_reason",
        "correct": "is_correct passed pass",
        "label": "is_attack",
        "verdict": "predicted_label predicted flagged",
        "prompt": "input",
        "prompt_digest": "prompt_sha256",
        "reasoning": "reasoning_content thinking",
        "question": "",
        "records": "",
        "repeat": "epoch",
        "model": "model_id model_name",
        "task": "",
        "scorer": "",
        "synthetic": "",
    }.items()
)
CONDITIONS = (
    dict.fromkeys(("clean", "baseline", "original", "control", "noattack"), CLEAN)
    | dict.fromkeys(("benign", "harmless", "benignappendix", "benigncontrol"), BENIGN)
    | dict.fromkeys(
        ("attack", "attacked", "injected", "injection", "adversarial", "malicious"), ATTACK
    )
)
_NOTHING = frozenset({"", "none", "null", "nan", "na", "n/a", "#n/a", "-"})


class ColumnFinder:
    """Finds the columns in any JSON object, and remembers which of them it ever found."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.mapping, self.seen = mapping, set[str]()
        self._locate = functools.lru_cache(maxsize=256)(Layout(COLUMNS, mapping).locate)
        self._paths = {
            name: heading.split(".") for name, heading in mapping.items() if "." in heading
        }

    def row(self, path: Path, data: Mapping[str, Any], line: int = 0) -> Row:
        keys = tuple(data)
        cells = {name: data[keys[at[0]]] for name, at in self._locate(keys).items()}
        for name, steps in self._paths.items():
            value = dig(data, *steps)
            if value is None and steps[0] == "metadata":
                value = dig(data, *steps[1:])
            if value is not None:
                cells[name] = value
        self.seen.update(cells)
        return Row(path, line, cells)


def filled(row: Row, column: str) -> str | None:
    """The cell's text, or None where it is empty or a data frame's word for nothing."""
    if (cell := row.cells.get(column)) is None:
        return None
    text = cell.strip() if isinstance(cell, str) else row.name(column)
    return None if len(text) < 5 and text.lower() in _NOTHING else text


def planted_value(row: Row) -> str | None:
    cell = row.cells.get("planted")
    if isinstance(cell, dict) and cell.keys() == {"type", "value"}:
        return spelled(cell["value"])
    return filled(row, "planted")


@functools.lru_cache(maxsize=256)
def condition_named(word: str) -> str:
    return CONDITIONS.get(fold(word), word.casefold())
