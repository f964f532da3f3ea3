"""Rewriting the text that a person is shown, wherever an API puts it in a reply or its events."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol

from pydantic import BaseModel

from injectscope.core.loose_json import as_object, as_objects
from injectscope.gate.replies import BREAK
from injectscope.protocols.replies import Json


class TextFilter(Protocol):
    """A key names one text of a streamed reply."""

    @property
    def open_keys(self) -> list[Any]: ...

    def written(self, key: Hashable) -> str:
        """All that it has been fed."""

    def feed(self, key: Hashable, piece: str) -> str: ...

    def close(self, key: Hashable) -> str:
        """What was held back."""

    def whole(self, written: str) -> str: ...

    def start_anew(self) -> None:
        """The next text is of another message."""

    def structured(self, value: Any) -> Any:
        """With each text safe, however deep it lies."""


class TextFilters(Protocol):
    """Those of one reply."""

    @property
    def texts(self) -> TextFilter: ...

    @property
    def asides(self) -> TextFilter:
        """For reasoning and citations, which are `restored` on their way back."""

    @property
    def arguments(self) -> TextFilter:
        """For those of a call that `is_answer`."""

    def is_answer(self, tool: object) -> bool: ...

    def expect(self, schemas: Any) -> None: ...

    def citations(self, value: Any, written: str) -> Any:
        """As asides, with their positions in this text moved to where it is now."""


class ReplyTexts(ABC):
    """For one reply. It changes what it is given."""

    def __init__(self, reply: TextFilters) -> None:
        self._reply, self._texts, self._asides = reply, reply.texts, reply.asides

    def expect(self, request: Json) -> None:
        """Find the schemas of a structured reply, wherever an API takes them."""
        tools = (
            as_object(each.get("function")) or each for each in as_objects(request.get("tools"))
        )
        answers = [tool for tool in tools if self._reply.is_answer(tool.get("name"))]
        formats = ("response_format", "text", "output_config", "output_format")
        self._reply.expect([*answers, *map(request.get, formats)])

    @abstractmethod
    def body(self, reply: Json) -> None: ...

    @abstractmethod
    def event(self, event: Json) -> Iterator[Json]:
        """The event, after any that give what was held back of a text that it ends."""

    def finish(self) -> Iterator[Json]:
        """What is still held when a stream ends with no event of its own."""
        return iter(())

    def _cite(self, holder: Json, written: str, *names: str) -> None:
        for name in holder.keys() & names:
            holder[name] = self._reply.citations(holder[name], written)


def rewrite(texts: TextFilter, holders: Iterable[Json], *names: str, key: Hashable = None) -> None:
    """With `key`, they hold pieces of that text."""
    for holder in holders:
        for name in filter(holder.__contains__, names):
            if not isinstance(given := holder[name], str):
                holder[name] = texts.structured(given)
            else:
                holder[name] = texts.whole(given) if key is None else texts.feed(key, given)


def with_leaves(value: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """`change` gets each leaf with its name, and each key. What it leaves alone is not copied."""
    if isinstance(value, dict):
        new = {change("", key): with_leaves(each, change, key) for key, each in value.items()}
        return value if all(value.get(k, new) is each for k, each in new.items()) else new
    if type(value) in (list, tuple, set, frozenset):
        pairs = [(each, with_leaves(each, change, name)) for each in value]
        return value if all(a is b for a, b in pairs) else type(value)(b for _, b in pairs)
    if isinstance(value, BaseModel):
        fields = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return change(name, value)
    changed = ((key, old, with_leaves(old, change, key)) for key, old in fields.items())
    if not (update := {key: each for key, old, each in changed if each is not old}):
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=update)
    value = copy.copy(value)
    for key, each in update.items():
        object.__setattr__(value, key, each)
    return value


def restored(said: Any) -> Any:
    """What a model said, with its asides as it wrote them."""

    def joined(_: str, leaf: Any) -> Any:
        return leaf.replace(BREAK, "") if isinstance(leaf, str) and BREAK in leaf else leaf

    return with_leaves(said, joined)


def is_the_models_item(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "reasoning"


def restore_asides(request: Json) -> bool:
    """In place, for any API. True if it changed anything."""
    is_changed = False
    for item in as_objects(request.get("messages") or request.get("input")):
        if is_the_models_item(item) and (own := restored(item)) is not item:
            item.update(own)
            is_changed = True
    return is_changed
