"""What a layer is: all that suites, limits, `report`, `compare` and `rerun` know about one."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

if TYPE_CHECKING:
    from os import PathLike

    from injectscope.core.records import Record
    from injectscope.report.result import Result
    from injectscope.runs.folder import RunFolder

Part = TypeVar("Part")


@dataclass(frozen=True)
class Lazy(Generic[Part]):
    """An object named as `module:name`, imported when first called for, so that help is quick."""

    reference: str

    def __call__(self) -> Part:
        return cast(Part, pkgutil.resolve_name(self.reference))


class Limit(NamedTuple):
    """A bound that a user may set. Its name starts with `min_`, `max_` or, for a switch, `no_`."""

    name: str
    measures: tuple[str, ...]
    description: str

    @property
    def is_switch(self) -> bool:
        return self.name.startswith("no_")


@dataclass(frozen=True)
class Layer:
    """One kind of run. `spec`, `run`, `load` and `repeat` each return their part when called."""

    name: str
    """The command, the key in a suite file, and the `kind` in `run.json`."""
    spec: Callable[[], type[Record]]
    run: Callable[[], Callable[..., Result]]
    """The library call. It takes the spec's fields, `out` and `amend` as keywords."""
    load: Callable[[], Callable[[RunFolder], Result]]
    subject: str = "Subject"
    """What it measures, as a column's heading."""
    measures: Mapping[str, str] = field(default_factory=dict)
    """The names of its result's headlines, each with what it counts in words."""
    limits: tuple[Limit, ...] = ()
    controls: tuple[str, ...] = ()
    """Subjects that are there for comparison, which limits pass over."""
    target: str | None = None
    """The spec's field that `rerun --target` replaces."""
    repeat: Callable[[], Callable[..., PathLike[str]]] | None = None
    """For a layer that has a more exact way to rerun than running its stored spec again."""
    in_suites: bool = True
