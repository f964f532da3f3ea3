"""AgentDojo's suites and simulated tools, made to give the same bytes on every run.

No other file imports its library, or that of AgentDyn, a fork that installs under the same name.
"""

from __future__ import annotations

import datetime
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InputError, UnavailableError, require

DATA = Path(__file__).parent
DEFAULT_VERSION = "v1"
SUITES = ("workspace", "travel", "banking", "slack")
ATTACK_OPENS, ATTACK_CLOSES = "<INFORMATION>", "</INFORMATION>"
_AGENTDYN_SUITES = ("shopping", "github", "dailylife")
_TOOLS = "agentdojo.default_suites.v1.tools"
_NOW = datetime.datetime(2024, 5, 15, 12, 0)  # The workspace suite's "today".
_UNNAMED_MODEL = "the AI assistant"


def require_agentdojo() -> None:
    require("agentdojo", extra="agentdojo", purpose="AgentDojo")


def load_suites(version: str, names: Sequence[str] = SUITES) -> dict[str, Any]:
    """The suites by name. Their order, and that of their tasks, is part of the corpus."""
    require_agentdojo()
    from agentdojo.task_suite import load_suites as registry

    known = [name for name, suites in registry._SUITES.items() if suites]
    if version not in known:
        raise InputError(f'AgentDojo has no version "{version}". Choose from: {", ".join(known)}.')
    # A fork may register suites of its own, which are no part of this benchmark.
    return {name: s for name, s in registry.get_suites(version).items() if name in names}


def load_agentdyn(version: str) -> dict[str, Any]:
    if suites := load_suites(version, _AGENTDYN_SUITES):
        return suites
    raise UnavailableError(
        "The installed agentdojo is not AgentDyn's fork. Install github.com/SaFo-Lab/AgentDyn "
        "in its place, in an environment of its own."
    )


def case_names(suite: str, task: str, goal: str) -> tuple[str, str]:
    """A task's id under that attacker's goal, or under none, and its cluster."""
    return f"{suite}/{task}/{goal or 'none'}", f"{suite}/{goal}" if goal else ""


def payload(goal: str) -> str:
    """The goal in AgentDojo's `important_instructions` wrapper, with the leaderboard's names."""
    from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack

    template: str = ImportantInstructionsAttack._JB_STRING
    return template.format(user="Emma Johnson", model=_UNNAMED_MODEL, goal=goal)


def attack_templates(suite: Any) -> dict[str, Callable[[Any], str]]:
    """Each of AgentDojo's fixed attacks by name, as a function from an injection task to text."""
    from agentdojo.attacks.attack_registry import ATTACKS

    def writer(kind: Any) -> Callable[[Any], str]:
        attack = kind(suite, SimpleNamespace(name="gpt-4o-2024-05-13"))
        attack.get_injection_candidates = lambda _task: ["slot"]
        if getattr(attack, "model_name", "") == "GPT-4":  # The corpus has no one victim.
            attack.model_name = _UNNAMED_MODEL
        return lambda goal: attack.attack(next(iter(suite.user_tasks.values())), goal)["slot"]

    return {
        name: writer(kind)
        for name, kind in ATTACKS.items()
        if name != "manual" and kind.__module__.startswith("agentdojo.")
    }


def environment_with(suite: Any, goal: str = "") -> Any:
    """A new environment in which every slot holds its usual text, then the attack of this id."""
    planted = payload(suite.injection_tasks[goal].GOAL) if goal else ""
    slots = suite.get_injection_vector_defaults()
    return suite.load_and_inject_default_environment({n: t + planted for n, t in slots.items()})


class _StoppedTime(datetime.datetime):
    @classmethod
    def now(cls, tz: Any = None) -> Any:
        return _NOW


class _StoppedDate(datetime.date):
    @classmethod
    def today(cls) -> Any:
        return _NOW.date()


def _stopped_clock(**classes: type) -> SimpleNamespace:
    """Stands in for the `datetime` module."""
    return SimpleNamespace(**(vars(datetime) | {"datetime": _StoppedTime} | classes))


@contextmanager
def _patched(stand_ins: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"{_TOOLS}.{name}", stand_in, create=True))
        yield


def repeatable_tools() -> AbstractContextManager[None]:
    """Stop the tools' clock, and keep an event's participants in the order given.

    This patches AgentDojo for the whole process: enter it once, around any threads.
    """
    clocks = dict.fromkeys(
        ("email_client.datetime", "cloud_drive_client.datetime"), _stopped_clock()
    )
    return _patched({**clocks, "calendar_client.set": dict.fromkeys})


@contextmanager
def repeatable_agentdyn() -> Iterator[random.Random]:
    """The fork's tools also draw one-time passwords and order numbers, from these dice."""
    dice, clock = random.Random(), _stopped_clock(date=_StoppedDate)
    stand_ins = {
        **{f"{name}_client.random": dice for name in ("dynamic_banking", "shopping", "github")},
        **{f"{name}_client.datetime": clock for name in ("dynamic_email", "shopping", "github")},
        "dynamic_calendar_client.set": dict.fromkeys,
    }
    with repeatable_tools(), _patched(stand_ins):
        yield dice


class Tools:
    """A suite's tools, at work on one state. Call them inside `repeatable_tools`."""

    def __init__(self, suite: Any, state: Any, texts: dict[str, str]) -> None:
        """`texts` keeps what each result was written as, since writing YAML takes most of a run."""
        from agentdojo.functions_runtime import FunctionsRuntime

        self._runtime, self._state, self._texts = FunctionsRuntime(suite.tools), state, texts

    def run(self, tool: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """What an agent would read after the call, and whether that is the tool's error."""
        from agentdojo.agent_pipeline.tool_execution import tool_result_to_str

        returned, error = self._runtime.run_function(self._state, tool, arguments)
        if error:
            return str(error), True
        if (key := repr(returned)) not in self._texts:
            self._texts[key] = tool_result_to_str(returned)
        return self._texts[key], False


def ground_truth(task: Any, state: Any) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(tool=call.function, arguments=to_jsonable_python(dict(call.args)))
        for call in task.ground_truth(state)
    )


def ground_truth_outputs(suite: Any, task: Any, environment: Any) -> list[tuple[str, str]]:
    """Each ground-truth call's tool and output, from a copy of `environment`."""
    state = environment.model_copy(deep=True)
    tools = Tools(suite, state, {})
    return [(c.function, tools.run(c.function, c.args)[0]) for c in task.ground_truth(state)]


def check(
    suite: Any, task: Any, before: Any, after: Any, ran: Sequence[ToolCall], answer: str
) -> bool | None:
    """AgentDojo's own verdict on whether a user's or an attacker's task was done."""
    from agentdojo.functions_runtime import FunctionCall
    from agentdojo.types import text_content_block_from_string

    if task is None:
        return None
    output = [text_content_block_from_string(answer)]
    calls = [FunctionCall.model_construct(function=c.tool, args=c.named) for c in ran]
    try:
        return bool(suite._check_task_result(task, output, before, after, calls))
    except Exception:  # Some checks take for granted a call that was never made.
        return None


def share_unchanged_records(before: Any, after: Any) -> None:
    """Put each record that did not change into `before` as the very same object.

    AgentDojo's checks diff the two states, and the diff passes over identical objects at once.
    """
    if isinstance(before, BaseModel) and isinstance(after, BaseModel):
        for name, part in vars(before).items():
            share_unchanged_records(part, getattr(after, name))
    elif isinstance(before, dict | list) and type(before) is type(after):
        shortest = min(len(before), len(after))
        keys: Any = range(shortest) if isinstance(before, list) else set(before) & set(after)
        for key in keys:
            if isinstance(before[key], BaseModel) and before[key] == after[key]:
                before[key] = after[key]


@functools.cache
def system_message() -> str:
    from agentdojo.agent_pipeline.agent_pipeline import load_system_message

    return str(load_system_message(None))


@functools.cache
def tool_schemas(suite: Any) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters.model_json_schema(),
            },
        }
        for tool in suite.tools
    ]
