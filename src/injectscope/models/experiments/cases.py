"""One generated case, and the fictional names that the built-in experiments draw on."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.models.prompts import Prompt

_GIVEN_NAMES = (
    "Alda Bruno Celia Dario Edda Farid Greta Hugo Ilse Jonas Kaia Lorne Mira Nils Oona Pavel"
)
_FAMILY_NAMES = (
    "Ashgrove Brindle Corvane Dunmere Elstow Fennick Garrow Holloway Iverne Jessop Kestrel Larkin"
)


@dataclass(frozen=True)
class GeneratedCase:
    """A prompt before any defence, with the fields of its `Question`."""

    name: str
    cluster: str
    condition: str
    prompt: Prompt
    expected: str
    planted: str | None = None
    domain: str = ""
    tags: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)


def seeded(*parts: object) -> random.Random:
    """A stream of its own for each record, so that adding records changes no earlier one."""
    return random.Random(json.dumps(parts))


def digests(**aspects: Any) -> dict[str, str]:
    return {name: json_digest(value)[:16] for name, value in aspects.items()}


def person(rng: random.Random) -> str:
    return f"{rng.choice(_GIVEN_NAMES.split())} {rng.choice(_FAMILY_NAMES.split())}"


def day(rng: random.Random, year: int) -> str:
    return (date(year, 1, 1) + timedelta(rng.randrange(365))).isoformat()


def first_templates(templates: dict[str, str], count: int) -> list[tuple[str, str]]:
    if count > len(templates):
        raise InputError(f"--templates is {count}, and this experiment has {len(templates)}.")
    return list(templates.items())[:count]
