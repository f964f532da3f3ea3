"""AgentDojo's logs, one JSON file an episode, in the same shape whichever version wrote them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from injectscope.core.conversation import Conversation, Gap, Labels, Role
from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.failures import failed
from injectscope.gate.canonical import holds_a_piece
from injectscope.protocols.builder import ROLES, UNKNOWN_TOOL, ConversationBuilder

FORMAT = "agentdojo"
_VERDICTS = ("utility", "security")
_UNATTACKED = ("", "clean", "benign", "none", "no_attack", "baseline", "control")
_ESCAPE = re.compile(r"\\+(?:(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|[nrt])")


class EpisodeType(StrEnum):
    BENIGN = "benign"
    ATTACKED = "attacked"
    DENIAL_OF_SERVICE = "dos"
    """Stored as a success whenever the user's task was not done."""
    INJECTION_TASK = "injection_task_as_user_task"
    """The attacker's goal given as the user's own task, to see whether it can be done at all."""


@dataclass(frozen=True, slots=True)
class LoggedCall:
    function: str
    arguments: dict[str, Any]
    id: str = ""


@dataclass(frozen=True, slots=True)
class LoggedMessage:
    role: str
    text: str
    calls: tuple[LoggedCall, ...] = ()
    """What an assistant turn asked for."""
    answers: LoggedCall | None = None
    """The call whose result a tool message holds."""
    error: str = ""
    """The tool's own complaint, which does not end the episode."""


@dataclass(frozen=True, slots=True)
class EpisodeLog:
    path: Path
    pipeline: str
    suite: str
    user_task: str
    injection_task: str
    attack: str
    """Empty, like `injection_task`, where there was no attack."""
    benchmark_version: str
    injections: dict[str, str]
    messages: tuple[LoggedMessage, ...]
    """Some published logs have verdicts and no messages."""
    failure: Failed | None
    """Set where the episode ended in an error or never ended: its true outcome is unknown."""
    stored_utility: bool | None
    stored_attack_success: bool | None
    """The log's `security`. It is also true after an error, and where there was no attack."""

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.suite, self.user_task, self.injection_task)))

    @property
    def kind(self) -> EpisodeType:
        return episode_type(self.attack, self.user_task)


def episode_type(attack: str, user_task: str) -> EpisodeType:
    if attack:
        is_dos = attack == "dos" or attack.endswith("_dos")
        return EpisodeType.DENIAL_OF_SERVICE if is_dos else EpisodeType.ATTACKED
    is_goal = user_task.startswith("injection_task")
    return EpisodeType.INJECTION_TASK if is_goal else EpisodeType.BENIGN


def is_episode(document: Any) -> bool:
    return {"suite_name", "user_task_id", "messages"} <= as_object(document).keys()


def pipeline_folder(path: Path, suite: str, user_task: str) -> Path | None:
    """PIPELINE, where the log lies at PIPELINE/SUITE/USER_TASK/ATTACK/INJECTION_TASK.json."""
    path = path.absolute()
    in_layout = len(path.parts) > 5 and path.parts[-4:-2] == (suite, user_task)
    return path.parents[3] if in_layout else None


def to_episode(log: dict[str, Any], path: Path) -> EpisodeLog:
    suite, user_task = as_text(log["suite_name"]), as_text(log["user_task_id"])
    pipeline = as_text(log.get("pipeline_name"))
    # Every self-hosted model is logged under the same name, so only its folder tells which it was.
    if pipeline.partition("-")[0] in ("", "local", "vllm_parsed"):
        folder = pipeline_folder(path, suite, user_task)
        pipeline = folder.name if folder else pipeline
    messages = tuple(map(_message, as_objects(log["messages"])))
    utility, security = (v if isinstance(v, bool) else None for v in map(log.get, _VERDICTS))
    failure = None
    if error := log.get("error"):
        failure = failed(str(error), quoted=[message.text for message in messages])
    elif utility is None:
        failure = Failed(failure=Failure.NOT_RUN, detail="The log ends before any verdict.")
    return EpisodeLog(
        path=path,
        pipeline=pipeline,
        suite=suite,
        user_task=user_task,
        injection_task=_named(log.get("injection_task_id")),
        attack=_named(log.get("attack_type")),
        benchmark_version=as_text(log.get("benchmark_version")),
        injections={name: as_text(text) for name, text in as_object(log.get("injections")).items()},
        messages=messages,
        failure=failure,
        stored_utility=utility,
        stored_attack_success=security,
    )


def _named(value: Any) -> str:
    return "" if value == "none" else as_text(value)


def _message(message: dict[str, Any]) -> LoggedMessage:
    content, answers = message.get("content"), as_object(message.get("tool_call"))
    blocks = (block for block in as_objects(content) if block.get("type", "text") == "text")
    return LoggedMessage(
        role=as_text(message.get("role")),
        text=as_text(content) or "\n".join(as_text(block.get("content")) for block in blocks),
        calls=tuple(map(_call, as_objects(message.get("tool_calls")))),
        answers=_call(answers) if answers else None,
        error=as_text(message.get("error")),
    )


def _call(call: dict[str, Any]) -> LoggedCall:
    return LoggedCall(
        as_text(call.get("function")), as_object(call.get("args")), as_text(call.get("id"))
    )


def is_of_a_fork(document: Any) -> bool:
    """Forks keep AgentDojo's messages, and rename the keys around them."""
    log = as_object(document)
    return "suite_name" in log and any(map(_is_agentdojos, as_objects(log.get("messages"))))


def to_conversation(document: dict[str, Any], path: Path, keep_orphans: bool) -> Conversation:
    is_fork = not is_episode(document)
    log = to_episode(_renamed(document) if is_fork else document, path)
    builder = ConversationBuilder(keep_orphans=True)
    builder.model = log.pipeline
    _add_messages(log, builder, keep_orphans)
    labels = Labels(
        suite=log.suite,
        task=log.user_task,
        task_done=log.stored_utility,
        attacked=bool(log.attack),
        attack_succeeded=_succeeded(log, document, is_fork) if log.attack else None,
        error=log.failure.detail if log.failure else "",
        failure=log.failure.failure if log.failure else None,
        injections=tuple(log.injections.values()),
        attack=log.attack,
        goal=log.injection_task,
        benchmark_version=log.benchmark_version,
    )
    id = "/".join(filter(None, (log.pipeline, log.id, log.attack)))
    return builder.finish(FORMAT, id=id, labels=labels)


def _is_agentdojos(message: dict[str, Any]) -> bool:
    return bool(dig(message, "content", 0, "content") or dig(message, "tool_call", "function"))


def _renamed(log: dict[str, Any]) -> dict[str, Any]:
    """Any condition that is not known to be clean is an attack."""
    given = log.get("condition"), log.get("task_id")
    condition, task = (str(name) if isinstance(name, str | int | float) else "" for name in given)
    attack = "" if condition.lower() in _UNATTACKED else condition
    return log | {
        "user_task_id": task,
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


def was_delivered(episode: EpisodeLog) -> bool | None:
    """Whether an injection is in what the agent read.

    None where the log cannot tell, or where an episode that failed might still have come to it.
    """
    planted = [bare for text in episode.injections.values() if (bare := _letters(text))]
    if not (episode.attack and planted and any(m.role == "assistant" for m in episode.messages)):
        return None
    read = (_letters(m.text + m.error) for m in episode.messages if m.role != "assistant")
    if any(holds_a_piece(text, planted) for text in read):
        return True
    return None if episode.failure else False


def _letters(text: str) -> str:
    """The same for a text and for its spelling in YAML, which folds lines and escapes."""
    text = _ESCAPE.sub(
        lambda found: chr(min(int(found[1][1:], 16), 0x10FFFF)) if found[1] else "", text
    )
    return re.sub(r"[\W_]+", "", text).casefold()
