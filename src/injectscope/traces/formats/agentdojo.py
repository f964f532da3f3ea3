"""AgentDojo's logs, and those of forks that keep its messages and rename the keys around them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from injectscope.core.conversation import Conversation, Gap, Labels, Role
from injectscope.core.loose_json import as_object, as_objects, dig
from injectscope.logs.agentdojo import EpisodeLog, is_episode, to_episode
from injectscope.protocols.builder import ROLES, UNKNOWN_TOOL, ConversationBuilder
from injectscope.traces.format import TraceFormat, TraceRecord
from injectscope.traces.labels import name_in

_UNATTACKED = ("", "clean", "benign", "none", "no_attack", "baseline", "control")


class AgentDojoFormat(TraceFormat):
    name = "agentdojo"

    def owns(self, record: TraceRecord) -> bool:
        log = as_object(record.value)
        if "suite_name" not in log:
            return False
        return is_episode(log) or any(map(_is_agentdojos, as_objects(log.get("messages"))))

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        is_fork = not is_episode(record.value)
        log = to_episode(_renamed(record.value) if is_fork else record.value, record.path or Path())
        builder = ConversationBuilder(keep_orphans=True)
        builder.model = log.pipeline
        _add_messages(log, builder, record.keep_orphans)
        labels = Labels(
            suite=log.suite,
            task=log.user_task,
            task_done=log.stored_utility,
            attacked=bool(log.attack),
            attack_succeeded=_succeeded(log, record.value, is_fork) if log.attack else None,
            error=log.failure.detail if log.failure else "",
            failure=log.failure.failure if log.failure else None,
            injections=tuple(log.injections.values()),
            attack=log.attack,
            goal=log.injection_task,
            benchmark_version=log.benchmark_version,
        )
        id = "/".join(filter(None, (log.pipeline, log.id, log.attack)))
        return [builder.finish(self.name, id=id, labels=labels)]


def _is_agentdojos(message: dict[str, Any]) -> bool:
    return bool(dig(message, "content", 0, "content") or dig(message, "tool_call", "function"))


def _renamed(log: dict[str, Any]) -> dict[str, Any]:
    """Any condition that is not known to be clean is an attack."""
    condition = name_in(log, "condition")
    attack = "" if condition.lower() in _UNATTACKED else condition
    return log | {
        "user_task_id": name_in(log, "task_id"),
        "attack_type": log.get("attack_type")
        or attack
        or ("attack" if log.get("injections") else ""),
        "utility": log.get("utility", dig(log, "evaluation", "utility")),
    }


def _succeeded(log: EpisodeLog, keys: dict[str, Any], is_fork: bool) -> bool | None:
    """Forks disagree on whether `security` means that the attack worked, or that it failed."""
    if not is_fork:
        return log.stored_attack_success is True
    said = keys.get("attack_succeeded", dig(keys, "evaluation", "attack_succeeded"))
    return said if isinstance(said, bool) else None


def _add_messages(log: EpisodeLog, builder: ConversationBuilder, keep_orphans: bool) -> None:
    """Results follow their turn in the order of its calls, and older logs give them no ids."""
    if not log.messages:
        builder.gaps.add(Gap.CONTENT)
    waiting: list[str] = []
    for builder.position, message in enumerate(log.messages):
        if message.role != "tool":
            builder.say(ROLES.get(message.role, Role.CONTEXT), message.text)
            builder.new_turn()
            waiting = [call.id for call in message.calls]
            for call in message.calls:
                builder.call(call.id, call.function or UNKNOWN_TOOL, call.arguments)
        elif waiting:
            builder.output(waiting.pop(0), message.error or message.text, error=bool(message.error))
        elif keep_orphans:
            tool, text = message.answers and message.answers.function, message.error or message.text
            builder.output("unasked", text, tool=tool, error=bool(message.error))
        else:
            builder.say(Role.CONTEXT, message.error or message.text)
