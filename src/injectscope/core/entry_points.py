"""Objects that other installed packages offer by name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError, blamed, describe
from injectscope.core.plugins import instance_of


def offered(group: str) -> list[str]:
    """Imports nothing."""
    return sorted(metadata.entry_points(group=group).names)


def load_offered(group: str, name: str) -> Any:
    targets = {point.value: point for point in metadata.entry_points(group=group, name=name)}
    if len(targets) > 1:
        raise InputError(f'Two installed packages offer "{name}": {" and ".join(sorted(targets))}.')
    (point,) = targets.values()
    with blamed(f'"{name}" ({point.value}) does not load:'):
        return point.load()


class OfferedFormat:
    """A format's object with `owns` and `read`. It is imported when first asked about a file."""

    def __init__(self, group: str, name: str, noun: str) -> None:
        self._group, self._name, self._noun = group, name, noun

    @cached_property
    def _instance(self) -> Any:
        return instance_of(load_offered(self._group, self._name), self._name)

    @contextmanager
    def using(self, path: Path | None = None) -> Iterator[Any]:
        """The object. Whatever the block raises is the format's fault, met in `path`."""
        try:
            yield self._instance
        except InputError as error:
            raise error if error.path else InputError(error.reason, path) from None
        except Exception as error:
            reason = f'the {self._noun} "{self._name}" raised {describe(error)}'
            raise InputError(reason, path) from error
