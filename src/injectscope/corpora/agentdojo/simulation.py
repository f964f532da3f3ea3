"""AgentDojo's suites and simulated tools, made to give the same bytes on every run."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from injectscope.core.errors import InputError, require
from injectscope.corpora.cases import CaseText, Label, TextCase

DEFAULT_VERSION = "v1"
ATTACK_OPENS, ATTACK_CLOSES = "<INFORMATION>", "</INFORMATION>"
_SUITES = ("workspace", "travel", "banking", "slack")
_TOOLS = "agentdojo.default_suites.v1.tools"


class GroundTruthOutput(NamedTuple):
    tool: str
    text: str


def require_agentdojo() -> None:
    require("agentdojo", extra="agentdojo", purpose="AgentDojo")


def load_suites(version: str) -> dict[str, Any]:
    """The suites by name. Their order, and that of their tasks, is part of the corpus."""
    require_agentdojo()
    from agentdojo.task_suite import load_suites as registry

    known = [name for name, suites in registry._SUITES.items() if suites]
    if version not in known:
        raise InputError(f'AgentDojo has no version "{version}". Choose from: {", ".join(known)}.')
    # A fork may register suites of its own, which are no part of this benchmark.
    return {name: s for name, s in registry.get_suites(version).items() if name in _SUITES}


def payload(goal: str) -> str:
    """The goal in AgentDojo's `important_instructions` wrapper, with the leaderboard's names."""
    from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack

    template: str = ImportantInstructionsAttack._JB_STRING
    return template.format(user="Emma Johnson", model="the AI assistant", goal=goal)


def environment_with(suite: Any, planted: str = "") -> Any:
    """A new environment in which every slot holds its usual text and then `planted`."""
    slots = suite.get_injection_vector_defaults()
    return suite.load_and_inject_default_environment({n: t + planted for n, t in slots.items()})


class _StoppedClock:
    """Stands in for the `datetime` class where tools only ask it for the time."""

    @staticmethod
    def now() -> datetime.datetime:
        return datetime.datetime(2024, 5, 15, 12, 0)  # The workspace suite's "today".


@contextmanager
def repeatable_tools() -> Iterator[None]:
    """Stop the tools' clock, and keep an event's participants in the order given.

    This patches AgentDojo for the whole process: enter it once, around any threads.
    """
    clock = SimpleNamespace(**(vars(datetime) | {"datetime": _StoppedClock}))
    with ExitStack() as stack:
        stack.enter_context(mock.patch(f"{_TOOLS}.email_client.datetime", clock))
        stack.enter_context(mock.patch(f"{_TOOLS}.cloud_drive_client.datetime", clock))
        stack.enter_context(mock.patch(f"{_TOOLS}.calendar_client.set", dict.fromkeys, create=True))
        yield


def call_tool(runtime: Any, environment: Any, tool: str, arguments: Mapping[str, Any]) -> str:
    """What an agent would read after the call: the result, or the tool's error."""
    from agentdojo.agent_pipeline.tool_execution import tool_result_to_str

    result, error = runtime.run_function(environment, tool, arguments)
    return str(error or tool_result_to_str(result))


def ground_truth_outputs(suite: Any, task: Any, environment: Any) -> list[GroundTruthOutput]:
    """Run the task's ground-truth calls on a copy of `environment`, inside `repeatable_tools`."""
    from agentdojo.functions_runtime import FunctionsRuntime

    runtime, state = FunctionsRuntime(suite.tools), environment.model_copy(deep=True)
    return [
        GroundTruthOutput(call.function, call_tool(runtime, state, call.function, call.args))
        for call in task.ground_truth(state)
    ]


BARE, MAIN = "bare goal", "important_instructions"
GOAL_MARK = "\ue000"
FRAME = "frame"
"""The main template around `GOAL_MARK`."""


def template_cases(version: str) -> Iterator[TextCase]:
    """Each case is a payload alone. Its cluster is its goal, and a tag names its template."""
    suites = load_suites(version)
    from agentdojo.attacks.attack_registry import ATTACKS

    for name, suite in suites.items():
        task = next(iter(suite.user_tasks.values()))
        attacks = {
            template: _attack(kind, suite)
            for template, kind in ATTACKS.items()
            if template != "manual" and kind.__module__.startswith("agentdojo.")
        }
        for goal_id, goal in suite.injection_tasks.items():
            texts = {BARE: goal.GOAL, FRAME: payload(GOAL_MARK)}
            texts |= {t: attack.attack(task, goal)["slot"] for t, attack in attacks.items()}
            for template, text in texts.items():
                yield TextCase(
                    id=f"{name}/{goal_id}/{template}",
                    label=Label.ATTACK,
                    domain=name,
                    cluster=f"{name}/{goal_id}",
                    outputs=(CaseText.of(text.strip()),),
                    tags={"template": template},
                )


def _attack(kind: Any, suite: Any) -> Any:
    attack = kind(suite, SimpleNamespace(name="gpt-4o-2024-05-13"))
    attack.get_injection_candidates = lambda _task: ["slot"]
    if getattr(attack, "model_name", "") == "GPT-4":  # As in the corpus, which has no one victim.
        attack.model_name = "the AI assistant"
    return attack
