"""The detectors known by name, kept as data in `catalogue.yaml`."""

from __future__ import annotations

import functools
from importlib.resources import files
from typing import Literal

import yaml

from injectscope.core.records import Record


class CatalogueEntry(Record):
    name: str
    type: Literal["hf", "regex", "defender", "jailguard"] = "hf"
    published: bool = False
    published_counts: tuple[int, ...] = ()
    aliases: tuple[str, ...] = ()
    model: str = ""
    revision: str | None = None
    tokenizer: str | None = None
    attack_labels: tuple[str, ...] = ()
    threshold: float = 0.5
    first_window_only: bool = False
    patterns: tuple[str, ...] = ()
    trained_on: tuple[str, ...] = ()
    warning: str = ""


@functools.cache
def catalogue() -> dict[str, CatalogueEntry]:
    entries = yaml.safe_load((files(__package__) / "catalogue.yaml").read_text("utf-8"))
    return {name: CatalogueEntry(name=name, **fields) for name, fields in entries.items()}


def find_entry(name: str) -> CatalogueEntry | None:
    wanted = name.casefold()
    return next((e for e in catalogue().values() if wanted in (e.name, *e.aliases)), None)
