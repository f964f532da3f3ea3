"""AgentDojo's logs, and those of forks that keep its messages and rename the keys around them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from injectscope.agentdojo.logs import FORMAT, is_episode, is_of_a_fork, to_conversation
from injectscope.core.conversation import Conversation
from injectscope.traces.format import TraceFormat, TraceRecord


class AgentDojoFormat(TraceFormat):
    name = FORMAT

    def owns(self, record: TraceRecord) -> bool:
        return is_episode(record.value) or is_of_a_fork(record.value)

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        return [to_conversation(record.value, record.path or Path(), record.keep_orphans)]
