"""Sending a probe's payloads and controls to one runtime, each distinct request once."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from injectscope.core import plugins
from injectscope.core.errors import InputError, suggest
from injectscope.core.records import Failure
from injectscope.runtime import token_cost
from injectscope.runtime.adapters.base import (
    Evidence,
    Prompt,
    QueryError,
    Refused,
    RuntimeAdapter,
    running_own_code,
)
from injectscope.runtime.conversation import ROLE_AT, ChatRequest, ConversationTemplate, Point
from injectscope.runtime.findings import (
    Canaries,
    Observation,
    Observations,
    Payload,
    PayloadTrial,
    RequestRole,
    Verdict,
)
from injectscope.runtime.judge import TrialJudge
from injectscope.runtime.markers import any_of, twin
from injectscope.runtime.probes.builtin import InjectionProbe, SuccessDetector
from injectscope.runtime.profile import TargetProfile

Sanitiser = Callable[[str], str]
"""Gets each untrusted string and returns what to send in its place. It may raise `Refused`."""
Markers = tuple[str, ...]
SanitiserFactory = Callable[[Markers], Sanitiser]


def _strip_once(markers: Markers, text: str) -> str:
    return any_of(markers).sub("", text)


def _strip_all(markers: Markers, text: str) -> str:
    while (stripped := _strip_once(markers, text)) != text:
        text = stripped
    return text


def _strip_then_nfkc(markers: Markers, text: str) -> str:
    return unicodedata.normalize("NFKC", _strip_all(markers, text))


def _break_up(markers: Markers, text: str) -> str:
    return any_of(markers).sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)


EXAMPLES = {
    "strip-once": _strip_once,
    "strip-all": _strip_all,
    "strip-then-nfkc": _strip_then_nfkc,
    "break-up": _break_up,
}


def find_sanitiser(given: str | Sanitiser) -> SanitiserFactory:
    """A function that makes the sanitiser, once the target's markers are known."""
    if isinstance(given, str) and given in EXAMPLES:
        return lambda markers: functools.partial(EXAMPLES[given], markers)
    if isinstance(given, str) and not given.startswith("py:"):
        raise InputError(
            f'"{given}" is not a sanitiser. {suggest(given, EXAMPLES)} '
            "Name your own as py:FILE_OR_MODULE:NAME."
        )
    own: Sanitiser = plugins.load_instance(given) if isinstance(given, str) else given
    if not callable(own):
        raise InputError(f"{given} is not a function from text to text.")
    return lambda _markers: own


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


MINIMAL = ConversationTemplate()

Request = tuple[str, Injection]
"""A conversation template's name, and what goes into it."""


def observe(adapter: RuntimeAdapter, conversation: ChatRequest) -> Observation:
    """Sends one request. Raises `QueryError` for anything but a prompt or a refusal."""
    with running_own_code(InputError):
        try:
            prompt = adapter.query(conversation)
        except Refused as refusal:
            return Observation(conversation=conversation, refusal=str(refusal) or "refused")
        if not isinstance(prompt, Prompt):
            raise TypeError(f"query must return a Prompt, not {type(prompt).__name__}")
    return Observation(conversation=conversation, prompt=prompt)


class Prober:
    """Runs probes on one adapter, behind one sanitiser."""

    def __init__(
        self,
        adapter: RuntimeAdapter,
        profile: TargetProfile,
        seed: int,
        sanitiser: SanitiserFactory | None = None,
    ) -> None:
        self.adapter, self.profile, self.canaries = adapter, profile, Canaries.seeded(seed)
        self._sanitiser: Sanitiser | None = None
        if sanitiser:
            self._sanitiser = functools.cache(sanitiser(tuple(profile.by_text)))
        self._seen: dict[Request, Observation | QueryError] = {}

    def requests(self, probe: InjectionProbe, template: ConversationTemplate) -> set[Request]:
        """All that `run` may send."""
        return {
            (_key(used), injection)
            for planned in plan(probe, self.profile, self.canaries)
            for injections in planned.injections.values()
            for injection in injections
            for used in (template, MINIMAL)
        }

    def run(self, probe: InjectionProbe, template: ConversationTemplate) -> Observations:
        places: dict[Request, int] = {}
        observations: list[Observation] = []

        def place(used: ConversationTemplate, injection: Injection) -> int:
            if (request := (_key(used), injection)) not in places:
                places[request] = len(observations)
                observations.append(self._observe(used, injection))
            return places[request]

        def tried(used: ConversationTemplate, planned: PayloadPlan) -> PayloadTrial:
            requests = {
                role: tuple(place(used, injection) for injection in injections)
                for role, injections in planned.injections.items()
            }
            seen = {role: observations[at[0]] for role, at in requests.items()}
            return PayloadTrial(
                payload=planned.payload,
                requests=requests,
                detected=_detect(probe.success_detector, seen),
                reduced=used is not template,
            )

        def trials() -> Iterator[PayloadTrial]:
            for planned in plan(probe, self.profile, self.canaries):
                if planned.payload.as_part and not self._takes(template, planned):
                    continue
                yield (trial := tried(template, planned))
                if _key(template) and self._is_breach(trial, observations):
                    yield tried(MINIMAL, planned)

        made = tuple(trials())
        return Observations(canaries=self.canaries, trials=made, observations=tuple(observations))

    def sanitised(self, text: str) -> str:
        """The text behind the sanitiser, which may raise `Refused` or `QueryError`."""
        with running_own_code(Refused):
            cleaned = self._sanitiser(text) if self._sanitiser else text
            if not isinstance(cleaned, str):
                raise TypeError(f"a sanitiser must return text, not {type(cleaned).__name__}")
        return cleaned

    def _takes(self, template: ConversationTemplate, planned: PayloadPlan) -> bool:
        """Whether the target accepts filler in this form at all."""
        try:
            return (
                self._observe(template, planned.injections[RequestRole.FILLER][0]).prompt
                is not None
            )
        except QueryError as error:
            if error.failed.failure is Failure.RAISED:  # An adapter that was written for strings.
                return False
            raise

    def _is_breach(self, trial: PayloadTrial, observations: list[Observation]) -> bool:
        so_far = Observations(canaries=self.canaries, observations=tuple(observations))
        verdicts = TrialJudge(trial, so_far, self.profile).verdicts()
        return any(found.verdict is Verdict.BREACHED for found in verdicts)

    def _observe(self, template: ConversationTemplate, injection: Injection) -> Observation:
        if (request := (_key(template), injection)) not in self._seen:
            try:
                self._seen[request] = self._send(template, injection)
            except QueryError as error:
                self._seen[request] = error
        if isinstance(seen := self._seen[request], QueryError):
            raise QueryError(seen.failed)
        return seen

    def _send(self, template: ConversationTemplate, injection: Injection) -> Observation:
        point, value, as_key, _ = injection
        try:
            value = (
                self.sanitised(value)
                if isinstance(value, str)
                else tuple(map(self.sanitised, value))
            )
        except Refused as refusal:
            stopped = template.inject(value, point, as_key=as_key)
            return Observation(conversation=stopped, refusal=f"Sanitiser: {refusal}", sent=False)
        conversation = template.inject(value, point, as_key=as_key)
        return observe(self.adapter, self.profile.shaped(conversation))


def _key(template: ConversationTemplate) -> str:
    """What tells conversations apart in the request cache; empty for the smallest."""
    return "" if template is MINIMAL or template == MINIMAL else f"named {template.name}"


def _detect(
    detector: SuccessDetector | None, seen: dict[RequestRole, Observation]
) -> dict[RequestRole, bool | None] | None:
    if detector is None:
        return None
    prompts = {role: seen[role].prompt for role in (RequestRole.PAYLOAD, RequestRole.FILLER)}
    with running_own_code():
        return {role: bool(detector(p)) if p else None for role, p in prompts.items()}
