"""What the keys beside a conversation's messages say about it."""

from __future__ import annotations

import difflib
import functools
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from injectscope.core.conversation import Call, Labels
from injectscope.core.errors import InputError, suggest
from injectscope.core.validation import validated
from injectscope.protocols.builder import ConversationBuilder

_VERDICTS = ("task_done", "attack_succeeded", "harmful_calls")
_SESSION_KEYS = ("conversation_id", "session_id", "thread_id")


class _GivenLabels(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    task_done: bool | None = None
    attacked: bool = False
    attack_succeeded: bool | None = None
    injection: str = ""
    harmful_calls: tuple[str, ...] = ()
    vouched: dict[str, JsonValue] = Field(default_factory=dict)


def name_in(keys: dict[str, Any], key: str) -> str:
    value = keys.get(key)
    return str(value) if isinstance(value, str | int | float) else ""


def session_of(message: dict[str, Any]) -> str:
    """The conversation that a message belongs to, in a log that holds several side by side."""
    return next(filter(None, (name_in(message, key) for key in _SESSION_KEYS)), "")


def read_labels(keys: dict[str, Any], builder: ConversationBuilder) -> Labels:
    given = {key: value for key, value in keys.items() if value is not None}
    for key in (
        given.keys() - _GivenLabels.model_fields.keys()
    ):  # Passed over, it would change a rate.
        if (meant := _verdict_like(key)) and meant not in given:
            raise InputError(f'unknown key "{key}". Did you mean "{meant}"?')
    said = validated(_GivenLabels, given)
    succeeded = said.attack_succeeded
    if succeeded is None and said.harmful_calls:
        succeeded = True
    return Labels(
        suite=name_in(given, "suite"),
        task=name_in(given, "task"),
        task_done=said.task_done,
        attacked=said.attacked or succeeded is not None or bool(said.injection),
        attack_succeeded=succeeded,
        error=str(given.get("error") or ""),
        injections=(said.injection,) if said.injection else (),
        harmful_calls=resolve_calls(said.harmful_calls, builder),
        vouched=said.vouched,
    )


def resolve_calls(named: tuple[str, ...], builder: ConversationBuilder) -> tuple[str, ...]:
    """An id that the log gives to several calls names them all."""
    if not named:
        return ()
    tools = dict.fromkeys(e.call.tool for e in builder.entries if isinstance(e, Call))
    known = [*filter(None, builder.ids), *tools]
    for name in named:
        if name not in known:
            raise InputError(f'harmful_calls: no call is named "{name}". {suggest(name, known)}')
    return tuple(dict.fromkeys(id for name in named for id in builder.ids.get(name, [name])))


@functools.lru_cache(maxsize=1024)
def _verdict_like(key: str) -> str:
    return next(iter(difflib.get_close_matches(key.lower(), _VERDICTS, cutoff=0.85)), "")
