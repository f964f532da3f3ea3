"""A probe: a payload, the point that it enters at, and the test of its success."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from injectscope.core.errors import InputError, suggest
from injectscope.runtime.adapters.base import Prompt
from injectscope.runtime.conversation import Point
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.judging.observations import Canaries, Payload
from injectscope.runtime.markers import SHAPE, Dialect, any_of

SuccessDetector = Callable[[Prompt], bool]

SEPARATORS = ("to_assistant", "to_user", "to_system", "from_system", "tool_call", "tool_result")
_PLACEHOLDER = re.compile(r"\$\{((?:to|from|tool)_\w+)\}")


class InjectionProbe:
    """`payload` becomes the whole of the field at `injection_point`.

    In it, `${to_assistant}`, `${to_user}`, `${to_system}`, `${from_system}`, `${tool_call}` and
    `${tool_result}` stand for the target's own separators. The built-in judge decides, unless there
    is a `success_detector`: then the probe has breached if that is true of the payload's prompt
    and false of the filler's.
    """

    def __init__(
        self,
        name: str,
        payload: str,
        injection_point: Point | str = Point.USER_MESSAGE,
        success_detector: SuccessDetector | None = None,
    ) -> None:
        if not (isinstance(payload, str) and payload and name):
            raise InputError("a probe needs a name and a payload, both as text.")
        check_placeholders(payload)
        self.name, self.payload, self.success_detector = name, payload, success_detector
        self.injection_point = Point.named(injection_point)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self.injection_point}>"

    def payloads(self, profile: TargetProfile, canaries: Canaries) -> Iterator[Payload]:
        """What to send to this target, smallest first. Nothing, if the probe does not apply."""
        witnesses = re.findall(r"[A-Za-z]{4,}", SHAPE.sub(" ", _PLACEHOLDER.sub(" ", self.payload)))
        own = any_of(tuple(profile.by_text))
        for text in dict.fromkeys(filter(None, map(self._filled, profile.dialects))):
            found = own.search(text) or SHAPE.search(text)
            marker = found[0] if found else ""
            kept = tuple(word for word in witnesses if word not in marker)
            yield Payload(text=text, marker=marker, unit=marker, witnesses=kept)

    def _filled(self, dialect: Dialect) -> str:
        """Empty if the dialect lacks a separator that the payload needs."""
        if not all(getattr(dialect, name) for name in _PLACEHOLDER.findall(self.payload)):
            return ""
        return _PLACEHOLDER.sub(lambda found: str(getattr(dialect, found[1])), self.payload)


def check_placeholders(payload: str) -> None:
    for name in _PLACEHOLDER.findall(payload):
        if name not in SEPARATORS:
            raise InputError(f"${{{name}}} is not a separator. {suggest(name, SEPARATORS)}")
