"""The three suites of AgentDyn, a fork that installs under AgentDojo's own name."""

from __future__ import annotations

import datetime
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from injectscope.core.errors import UnavailableError
from injectscope.corpora.cases import TextCase
from injectscope.corpora.dojo import simulation
from injectscope.corpora.dojo.cases import is_scorable, played_cases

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
