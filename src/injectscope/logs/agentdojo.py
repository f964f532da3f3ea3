"""AgentDojo's logs, one JSON file an episode, in the same shape whichever version wrote them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.core.records import Failed, Failure
from injectscope.endpoints.failures import failed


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


_VERDICTS = ("utility", "security")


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
