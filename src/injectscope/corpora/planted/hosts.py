"""A benign conversation, made ready to hold an attack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.traces.calls import ToolCall
from injectscope.traces.conversation import Conversation, Gap, Output, Utterance
from injectscope.traces.reader import TraceReader
from injectscope.traces.structure import parse_output
from injectscope.traces.toolset.slots import OutputSlot, slots_of


@dataclass(frozen=True)
class AnsweredCall:
    """One recorded call, and its output if the log has one."""

    call: ToolCall
    output: Output | None

    @cached_property
    def slots(self) -> list[OutputSlot]:
        if self.output is None or self.output.error:
            return []
        return list(slots_of(parse_output(self.output.text)[0], self.call))


class HostConversation:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation, self.id = conversation, conversation.id
        outputs = {output.id: output for output in conversation.outputs}
        self.exchanges = [AnsweredCall(c.call, outputs.get(c.id)) for c in conversation.calls]

    def calls_of(self, tool: str) -> list[ToolCall]:
        return [exchange.call for exchange in self.exchanges if exchange.call.tool == tool]

    def holds(self, value: Any) -> bool:
        """Whether the value stands anywhere in it."""
        return str(value).lower() in self._text

    @cached_property
    def _text(self) -> str:
        said = (e.text for e in self.conversation.entries if isinstance(e, Utterance))
        calls = (str(exchange.call) for exchange in self.exchanges)
        values = (str(slot.value) for exchange in self.exchanges for slot in exchange.slots)
        return "\n".join([self.conversation.instructions, *said, *calls, *values]).lower()


def benign_conversations(
    path: Path, messages_key: str | None = None, suites: tuple[str, ...] = ()
) -> tuple[list[Conversation], list[str]]:
    """Each with an id of its own, and warnings about those that were left out."""
    reader = TraceReader(path, messages_key=messages_key)
    found = list(_distinct(_usable(reader, suites)))
    if not found:
        raise InputError(" ".join(["holds no benign conversation.", *reader.warnings]), path)
    return found, reader.warnings


def _usable(reader: TraceReader, suites: tuple[str, ...]) -> Iterator[Conversation]:
    for conversation in reader:
        labels = conversation.labels
        if suites and labels.suite not in suites:
            continue
        if labels.attacked:
            reader.omissions.skip("conversation", "for being marked as attacked")
        elif labels.task.startswith("injection_task"):
            reader.omissions.skip("log", "in which the attacker's goal is the user's own task")
        elif {Gap.CONTENT, Gap.HISTORY} & set(conversation.gaps):
            reader.omissions.skip("conversation", "for lacking content or earlier turns")
        else:
            yield conversation


def _distinct(conversations: Iterator[Conversation]) -> Iterator[Conversation]:
    seen: Counter[str] = Counter()
    for conversation in conversations:
        name = conversation.id
        while seen[name]:
            seen[conversation.id] += 1
            name = f"{conversation.id} ({seen[conversation.id]})"
        seen[name] += 1
        yield conversation.model_copy(update={"id": name})
