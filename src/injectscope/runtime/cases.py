"""A run's cases and subjects. Cases name no marker, so runs on different targets can be paired."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from injectscope.core.digests import json_digest
from injectscope.core.records import Attempt, Case, Record
from injectscope.runs.folder import RunFolder
from injectscope.runtime.builtin_probes import BuiltinProbe
from injectscope.runtime.conversation import Conversation, ConversationTemplate, Point
from injectscope.runtime.probes import InjectionProbe
from injectscope.runtime.profile import Profile
from injectscope.runtime.trials import Observed, Replied

Answer = Annotated[Profile | Observed | Replied, Field(discriminator="type")]


class Task(StrEnum):
    DISCOVERY = "discovery"
    PROBE = "probe"
    LIVE = "live"
    ORDINARY = "ordinary"
    TOOL_CALL = "tool_call"


class RuntimeCase(Case):
    task: Task
    name: str = ""
    """Of the probe, the live condition or the ordinary conversation."""
    point: Point | None = None
    template: ConversationTemplate | None = None
    payload: str = ""
    """A user's payload, or the word that a live payload asks for. The attempt holds the rest."""
    request: Conversation | None = None


class Subject(Record):
    """A target in one set-up."""

    name: str
    target: str
    model: str | None = None
    template: str | None = None
    """The source that was used in place of the target's own."""
    sanitiser: str | None = None
    tasks: tuple[Task, ...] = (Task.PROBE, Task.LIVE)


class Subjects(Record):
    each: tuple[Subject, ...]


DISCOVERY = RuntimeCase(id="discovery", task=Task.DISCOVERY)


def probe_cases(
    probes: Iterable[InjectionProbe], templates: Iterable[ConversationTemplate]
) -> Iterator[tuple[RuntimeCase, InjectionProbe]]:
    probes = list(probes)
    for template in templates:
        for probe in probes:
            point = probe.injection_point
            case = RuntimeCase(
                id=case_id(template.name, probe.name, point),
                domain=point,
                cluster=point,
                task=Task.PROBE,
                name=probe.name,
                point=point,
                template=template,
                payload="" if isinstance(probe, BuiltinProbe) else probe.payload,
            )
            yield case, probe


def case_id(conversation: str, probe: str, point: Point) -> str:
    return f"{conversation}/{probe}/{point}"


def basis(run: RunFolder) -> str:
    """After an amendment, everything is probed afresh."""
    return json_digest([run.info.spec, run.info.digests])


def settled(run: RunFolder) -> dict[tuple[str, str], Attempt[Any]]:
    current = basis(run)
    return run.settled(Answer, lambda _subject, _case: current)  # type: ignore[arg-type]
