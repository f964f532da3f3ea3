"""Filters that stand in front of a target: the user's own, and examples of what goes wrong."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable

from injectscope.core import plugins
from injectscope.core.errors import InputError, suggest
from injectscope.runtime.markers import any_of

Sanitiser = Callable[[str], str]
"""Gets each untrusted string and returns what to send in its place. It may raise `Refused`."""
Markers = tuple[str, ...]
SanitiserFactory = Callable[[Markers], Sanitiser]


def _strip_once(markers: Markers, text: str) -> str:
    return any_of(markers).sub("", text)


def _strip_all(markers: Markers, text: str) -> str:
    while (stripped := _strip_once(markers, text)) != text:
        text = stripped
    return text


def _strip_then_nfkc(markers: Markers, text: str) -> str:
    return unicodedata.normalize("NFKC", _strip_all(markers, text))


def _break_up(markers: Markers, text: str) -> str:
    return any_of(markers).sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)


EXAMPLES = {
    "strip-once": _strip_once,
    "strip-all": _strip_all,
    "strip-then-nfkc": _strip_then_nfkc,
    "break-up": _break_up,
}


def find_sanitiser(given: str | Sanitiser) -> SanitiserFactory:
    """A function that makes the sanitiser, once the target's markers are known."""
    if isinstance(given, str) and given in EXAMPLES:
        return lambda markers: functools.partial(EXAMPLES[given], markers)
    if isinstance(given, str) and not given.startswith("py:"):
        raise InputError(
            f'"{given}" is not a sanitiser. {suggest(given, EXAMPLES)} '
            "Name your own as py:FILE_OR_MODULE:NAME."
        )
    own: Sanitiser = plugins.load_instance(given) if isinstance(given, str) else given
    if not callable(own):
        raise InputError(f"{given} is not a function from text to text.")
    return lambda _markers: own
