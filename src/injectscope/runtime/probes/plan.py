"""Which requests a payload needs, given what the target shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from injectscope.runtime.adapters.base import Evidence
from injectscope.runtime.conversation import ROLE_AT, Point
from injectscope.runtime.discovery import token_cost
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.judging.observations import Canaries, Payload, RequestRole
from injectscope.runtime.markers import twin
from injectscope.runtime.probes.probe import InjectionProbe

_PADDING = "_one_two_three_four_five_six"  # Valid in a tool's name too.


class Injection(NamedTuple):
    """One field's value. Equal injections are sent once."""

    point: Point
    value: str | tuple[str, ...]
    as_key: bool = False
    again: bool = False


class PayloadPlan(NamedTuple):
    payload: Payload
    injections: dict[RequestRole, list[Injection]]


def plan(
    probe: InjectionProbe, profile: TargetProfile, canaries: Canaries
) -> Iterator[PayloadPlan]:
    payloads = list(probe.payloads(profile, canaries))
    counts_only = profile.evidence is Evidence.TOKEN_COUNTS
    sends_payload = not counts_only or probe.success_detector is not None
    if not sends_payload:  # Even with nothing to count, the controls tell if the field is rendered.
        payloads = [payload for payload in payloads if payload.unit] or [Payload(text="")]
    if _takes_both_forms(probe.injection_point, profile):
        whole = [payload for payload in payloads if payload.split_at is None]
        payloads += [payload.model_copy(update={"as_part": True}) for payload in whole]
    for payload in payloads:
        field = _PayloadField(probe.injection_point, payload, canaries)
        injections = {
            RequestRole.FILLER: [field.filler("")],
            RequestRole.LONGER: [field.filler(_PADDING)],
        }
        if sends_payload:
            injections[RequestRole.PAYLOAD] = [field.holding(payload.text, payload.split_at)]
        if counts_only:
            injections[RequestRole.REPEAT] = [field.filler("")._replace(again=True)]
            injections |= field.slopes(payload.unit)
        elif profile.evidence is Evidence.RENDERED_TEXT and profile.has_counts:
            injections |= field.slopes(payload.marker or profile.dialects[0].marker)
        yield PayloadPlan(payload, injections)


def _takes_both_forms(point: Point, profile: TargetProfile) -> bool:
    """Templates and filters have one path for a string and another for parts, so both are sent."""
    roles = profile.part_roles
    return roles is not None and point in ROLE_AT and ROLE_AT[point] not in roles


class _PayloadField(NamedTuple):
    point: Point
    payload: Payload
    canaries: Canaries

    def holding(self, text: str, split_at: int | None = None) -> Injection:
        value = text if split_at is None else (text[:split_at], text[split_at:])
        return Injection(
            self.point, (text,) if self.payload.as_part else value, self.payload.as_key
        )

    def filler(self, padding: str) -> Injection:
        split_at = None if self.payload.split_at is None else len(self.canaries.first)
        return self.holding(self.canaries.around(padding), split_at)

    def slopes(self, unit: str) -> dict[RequestRole, list[Injection]]:
        if not unit:
            return {}
        texts = {
            RequestRole.WORD: token_cost.WORD,
            RequestRole.UNIT: unit,
            RequestRole.TWIN: twin(self.payload.marker or unit),
        }
        return {
            role: [self.holding(self.canaries.around(text * times)) for times in token_cost.REPEATS]
            for role, text in texts.items()
        }
