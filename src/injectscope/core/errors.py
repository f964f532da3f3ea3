"""The exception tree. Each message names the place, the cause and the way out."""

from __future__ import annotations

import difflib
import importlib.util
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from injectscope.core.secrets import hide_secrets


class InjectscopeError(Exception):
    """Base of every error that injectscope raises on purpose."""


class InputError(InjectscopeError):
    """A file, option or name from the user cannot be used."""

    def __init__(
        self, reason: str, path: str | os.PathLike[str] | None = None, line: int | None = None
    ) -> None:
        self.reason, self.path, self.line = reason, path, line
        place = f"{path}, line {line}: " if path and line else f"{path}: " if path else ""
        super().__init__(place + reason)


class UnavailableError(InjectscopeError):
    """A model, server or optional package cannot be had on this machine."""


class MissingExtraError(UnavailableError):
    """An optional package is not installed. The message holds the install command."""


class StorageError(InjectscopeError):
    """A run folder or the cache cannot be read or written."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, or all of them."""
    names = list(valid)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(names)}."


def describe(error: BaseException) -> str:
    """One line about an exception from somebody else's code. Keys go before it is cut short."""
    lines = hide_secrets(str(error)[:10_000]).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


@contextmanager
def blamed(fault: str, path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Turn whatever somebody else's code raises into an `InputError` that starts with `fault`."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{fault} {describe(error)}", path) from error


def require(*modules: str, extra: str, purpose: str) -> None:
    """Raise an error that holds the install command unless every module can be imported."""
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingExtraError(f"{purpose} needs the {extra} extra. {_how_to_install(extra)}")


def _how_to_install(extra: str) -> str:
    """From where this copy came, as its installer recorded that (PEP 610)."""
    import shlex
    from importlib import metadata

    origin = {}
    with suppress(metadata.PackageNotFoundError, ValueError):
        origin = json.loads(metadata.distribution("injectscope").read_text("direct_url.json") or "")
    if commit := origin.get("vcs_info"):
        source = f"{commit['vcs']}+{origin['url']}@{commit['commit_id']}"
    elif "archive_info" in origin:
        source = origin["url"]
    else:
        return f'In your injectscope checkout, run: pip install ".[{extra}]"'
    return f"Run: pip install {shlex.quote(f'injectscope[{extra}] @ {source}')}"
