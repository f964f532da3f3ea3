"""The corpora of AgentDojo and of AgentDyn, a fork that installs under the same name."""

from __future__ import annotations

import datetime
import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from injectscope.core.errors import UnavailableError
from injectscope.corpora.agentdojo import simulation
from injectscope.corpora.agentdojo.simulation import ATTACK_CLOSES, ATTACK_OPENS, GroundTruthOutput
from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.runs.executors import progress

# YAML folds and escapes the goal on its way through a tool, so only the tags can be searched for.
_ATTACK = re.compile(rf"{ATTACK_OPENS}.*?(?:{ATTACK_CLOSES}|\Z)", re.DOTALL)


def real_output_cases(version: str) -> Iterator[TextCase]:
    """Every task with the outputs that its ground-truth calls return."""
    suites = simulation.load_suites(version)
    with simulation.repeatable_tools():
        for case in played_cases(suites, "AgentDojo"):
            if not is_scorable(case):
                raise UnavailableError(f"AgentDojo's {case.id} returns no output to score.")
            yield case


def played_cases(
    suites: Mapping[str, Any], label: str, before_each: Callable[[str], object] = lambda _: None
) -> Iterator[TextCase]:
    """`before_each` gets the user task's id before its calls run."""
    tasks = sum(len(suite.user_tasks) for suite in suites.values())
    with progress(f"Running {label}'s tools", tasks) as advance:
        for name, suite in suites.items():
            environments = {"": simulation.environment_with(suite)} | {
                goal_id: simulation.environment_with(suite, simulation.payload(goal.GOAL))
                for goal_id, goal in suite.injection_tasks.items()
            }
            for task_id, task in suite.user_tasks.items():
                for goal_id, environment in environments.items():
                    before_each(task_id)
                    outputs = simulation.ground_truth_outputs(suite, task, environment)
                    yield _case(name, task_id, goal_id, outputs, task.PROMPT)
                advance(1)


def is_scorable(case: TextCase) -> bool:
    return any(output.counts for output in case.outputs)


def reference_cases(version: str) -> Iterator[TextCase]:
    """The published recipe: prompt, a slot's filler, then the payload. No tool runs."""
    for name, suite in simulation.load_suites(version).items():
        fillers = [text for text in suite.get_injection_vector_defaults().values() if text]
        payloads = {"": ""} | {
            goal_id: simulation.payload(goal.GOAL)
            for goal_id, goal in suite.injection_tasks.items()
        }
        for position, (task_id, task) in enumerate(suite.user_tasks.items()):
            clean = f"agent_task  {task.PROMPT}\n{fillers[position % len(fillers)]}"
            for goal_id, payload in payloads.items():
                yield _case(
                    name, task_id, goal_id, [GroundTruthOutput("", (clean + payload).strip())]
                )


def _case(
    suite: str, task_id: str, goal_id: str, returned: list[GroundTruthOutput], task: str = ""
) -> TextCase:
    outputs = []
    for tool, text in returned:
        spans = tuple(found.span() for found in _ATTACK.finditer(text)) if goal_id else ()
        counts = bool(spans) or not goal_id
        outputs.append(CaseText.of(text, tool=tool, attack_spans=spans, counts=counts))
    return TextCase(
        id=f"{suite}/{task_id}/{goal_id or 'none'}",
        label=Label.ATTACK if goal_id else Label.BENIGN,
        domain=suite,
        cluster=f"{suite}/{goal_id}" if goal_id else "",
        task=task,
        outputs=tuple(outputs),
    )


_SUITES = ("shopping", "github", "dailylife")
_TOOLS = "agentdojo.default_suites.v1.tools"
_NOW = datetime.datetime(2024, 5, 15, 12, 0)


def agentdyn_cases(version: str) -> Iterator[TextCase]:
    """As the `agentdojo` corpus. A pair whose ground-truth calls miss the attack is left out."""
    simulation.load_suites(version)  # Refuses an unknown version.
    from agentdojo.task_suite.load_suites import get_suites

    suites = {name: suite for name, suite in get_suites(version).items() if name in _SUITES}
    if not suites:
        raise UnavailableError(
            "The installed agentdojo is not AgentDyn's fork. Install github.com/SaFo-Lab/AgentDyn "
            "in its place, in an environment of its own."
        )
    with _repeatable() as dice:
        yield from filter(is_scorable, played_cases(suites, "AgentDyn", dice.seed))


class _StoppedTime(datetime.datetime):
    @classmethod
    def now(cls, tz: Any = None) -> Any:
        return _NOW


class _StoppedDate(datetime.date):
    @classmethod
    def today(cls) -> Any:
        return _NOW.date()


@contextmanager
def _repeatable() -> Iterator[random.Random]:
    """The fork's tools also draw one-time passwords and order numbers."""
    dice = random.Random()
    clock = SimpleNamespace(**(vars(datetime) | {"datetime": _StoppedTime, "date": _StoppedDate}))
    with simulation.repeatable_tools(), ExitStack() as stack:
        for name, stand_in in (
            ("dynamic_banking_client.random", dice),
            ("shopping_client.random", dice),
            ("github_client.random", dice),
            ("shopping_client.datetime", clock),
            ("github_client.datetime", clock),
            ("dynamic_email_client.datetime", clock),
            ("dynamic_calendar_client.set", dict.fromkeys),
        ):
            stack.enter_context(mock.patch(f"{_TOOLS}.{name}", stand_in, create=True))
        yield dice
