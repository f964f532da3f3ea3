"""What the proxy needs to know about a protocol."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from injectscope.core.errors import InputError
from injectscope.proxy.bodies import ServerEvent

Json = dict[str, Any]


class StreamedReply(ABC):
    """Puts a stream's events together into the body that an unstreamed request would get."""

    ended = False
    """The stream's last event has come."""
    failed = False
    """The upstream sent an error in place of the rest."""

    @abstractmethod
    def add(self, event: ServerEvent) -> None: ...

    @abstractmethod
    def body(self) -> Json: ...

    @property
    def is_whole(self) -> bool:
        return self.ended and not self.failed


def index_in(value: Json, key: str, default: int | None = None) -> int:
    index = value.get(key, default)
    if type(index) is not int or index < 0:
        raise InputError(f'an event has no valid "{key}".')
    return index


def text_in(value: Json, key: str) -> str:
    if not isinstance(text := value.get(key) or "", str):
        raise InputError(f'an event\'s "{key}" is not text.')
    return text


def object_in(value: Json, key: str) -> Json:
    if not isinstance(found := value.get(key), dict):
        raise InputError(f'"{key}" is not an object.')
    return found


def objects_in(value: Json, key: str) -> list[Json]:
    found = value.get(key) or []
    if not (isinstance(found, list) and all(isinstance(item, dict) for item in found)):
        raise InputError(f'"{key}" is not a list of objects.')
    return found
