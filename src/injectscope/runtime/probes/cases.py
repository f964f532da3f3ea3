"""A run's cases and subjects. Cases name no marker, so runs on different targets can be paired."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from injectscope.core.digests import json_digest
from injectscope.core.records import Case, Record
from injectscope.runs.folder import RunFolder
from injectscope.runtime.conversation import Conversation, ConversationTemplate, Point
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.judging.findings import case_id
from injectscope.runtime.judging.observations import ModelReply, Observations
from injectscope.runtime.probes.builtin import BuiltinProbe
from injectscope.runtime.probes.probe import InjectionProbe

Answer = Annotated[TargetProfile | Observations | ModelReply, Field(discriminator="type")]


class CaseType(StrEnum):
    DISCOVERY = "discovery"
    PROBE = "probe"
    LIVE = "live"
    ORDINARY = "ordinary"
    TOOL_CALL = "tool_call"


class RuntimeCase(Case):
    task: CaseType
    name: str = ""
    """Of the probe, the live condition or the ordinary conversation."""
    point: Point | None = None
    template: ConversationTemplate | None = None
    payload: str = ""
    """A user's payload, or the word that a live payload asks for. The attempt holds the rest."""
    request: Conversation | None = None


class TargetSetup(Record):
    """A target in one set-up."""

    name: str
    target: str
    model: str | None = None
    template: str | None = None
    """The source that was used in place of the target's own."""
    sanitiser: str | None = None
    tasks: tuple[CaseType, ...] = (CaseType.PROBE, CaseType.LIVE)


class TargetSetups(Record):
    each: tuple[TargetSetup, ...]


DISCOVERY = RuntimeCase(id="discovery", task=CaseType.DISCOVERY)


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
                task=CaseType.PROBE,
                name=probe.name,
                point=point,
                template=template,
                payload="" if isinstance(probe, BuiltinProbe) else probe.payload,
            )
            yield case, probe


def basis(run: RunFolder) -> str:
    """The digest that ties attempts to a spec, so that an amendment probes everything afresh."""
    return json_digest([run.info.spec, run.info.digests])


def outcomes(run: RunFolder) -> dict[tuple[str, str], Any]:
    """The answer or `Failed` that counts, by set-up name and case id."""
    current = basis(run)
    settled = run.settled(Answer, lambda _subject, _case: current)  # type: ignore[arg-type, var-annotated]
    return {key: attempt.given for key, attempt in settled.items()}
