"""Loading the user's own Python objects, by `py:FILE_OR_MODULE:NAME` or by an entry point."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, blamed, describe, suggest
from injectscope.core.files import base_folder, user_path
from injectscope.core.validation import listed

_may_load: ContextVar[Callable[[str], bool]] = ContextVar("may load", default=lambda _: True)


@contextmanager
def loading_only(references: Collection[str]) -> Iterator[None]:
    """Refuse any other code, since the names at hand come from a folder and not from the user."""
    token = _may_load.set(references.__contains__)
    try:
        yield
    finally:
        _may_load.reset(token)


def load_object(reference: str) -> Any:
    """Import the object. Names from a stored run reach this only inside `loading_only`."""
    if not _may_load.get()(reference):
        raise InputError(
            f"The run names {reference}, and code that a folder names is never run unasked. "
            "If you trust it, add --trust-code."
        )
    source, _, name = reference.removeprefix("py:").rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f'"{reference}" must be written py:FILE_OR_MODULE:NAME.')
    module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    if not hasattr(module, name):
        public = [found for found in vars(module) if not found.startswith("_")]
        raise InputError(f'has nothing named "{name}". {suggest(name, public)}', source)
    return getattr(module, name)


def load_instance(reference: str) -> Any:
    """As `load_object`, with a class called once without arguments."""
    return instance_of(load_object(reference), reference)


def instance_of(found: Any, name: str) -> Any:
    with blamed(f"{name} cannot be created:"):
        return found() if isinstance(found, type) else found


def by_name(given: Any, functions: dict[str, Callable[..., Any]]) -> list[Any]:
    """One or more names or functions as names, with each function added to `functions`."""

    def named(item: Any) -> Any:
        if not callable(item):
            return item
        own_name = getattr(item, "__name__", type(item).__name__)
        name = f"py:{getattr(item, '__module__', '')}:{own_name}"
        while functions.setdefault(name, item) != item:
            name += "'"
        return name

    return list(map(named, listed(given)))


def _import_module(name: str) -> ModuleType:
    if (here := str(base_folder().absolute())) not in sys.path:  # A console script omits it.
        sys.path.append(here)
    with blamed("cannot be imported:", name):
        return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    file = user_path(path).resolve()
    name = f"injectscope_user_{text_digest(str(file))[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None:
        raise InputError("no such file.", path)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled afresh: cached bytecode misses an edit that keeps the size within one second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise InputError(f"cannot be imported: {describe(error)}", path, line) from error
    return module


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
