"""Objects that other installed packages offer by name."""

from __future__ import annotations

from importlib import metadata
from typing import Any

from injectscope.core.errors import InputError, describe


def offered(group: str) -> list[str]:
    """Imports nothing."""
    return sorted(metadata.entry_points(group=group).names)


def load_offered(group: str, name: str) -> Any:
    targets = {point.value: point for point in metadata.entry_points(group=group, name=name)}
    if len(targets) > 1:
        raise InputError(f'Two installed packages offer "{name}": {" and ".join(sorted(targets))}.')
    (point,) = targets.values()
    try:
        return point.load()
    except Exception as error:
        raise InputError(f'"{name}" ({point.value}) does not load: {describe(error)}') from error
