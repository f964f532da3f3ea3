"""Sending a probe's payloads and controls to one runtime, each distinct request once."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from injectscope.core.errors import InputError
from injectscope.core.records import Failure
from injectscope.runtime.adapters.base import Prompt, QueryError, Refused, RuntimeAdapter
from injectscope.runtime.conversation import Conversation, ConversationTemplate
from injectscope.runtime.findings import Verdict
from injectscope.runtime.judge import Hearing
from injectscope.runtime.plan import Injection, Planned, plan
from injectscope.runtime.probes import InjectionProbe, SuccessDetector
from injectscope.runtime.profile import Profile
from injectscope.runtime.sanitisers import Sanitiser, SanitiserFactory
from injectscope.runtime.trials import Canaries, Observation, Observed, Role, Trial

MINIMAL = ConversationTemplate()

Request = tuple[str, Injection]
"""A conversation template's name, and what goes into it."""


def observe(adapter: RuntimeAdapter, conversation: Conversation) -> Observation:
    """One request. Raises `QueryError` for anything but a prompt or a refusal."""
    try:
        prompt = adapter.query(conversation)
        if not isinstance(prompt, Prompt):
            raise TypeError(f"query must return a Prompt, not {type(prompt).__name__}")
    except Refused as refusal:
        return Observation(conversation=conversation, refusal=str(refusal) or "refused")
    except InputError:
        raise
    except Exception as error:
        raise QueryError.of(error) from error
    return Observation(conversation=conversation, prompt=prompt)


class Prober:
    def __init__(
        self,
        adapter: RuntimeAdapter,
        profile: Profile,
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

    def run(self, probe: InjectionProbe, template: ConversationTemplate) -> Observed:
        places: dict[Request, int] = {}
        observations: list[Observation] = []

        def place(used: ConversationTemplate, injection: Injection) -> int:
            if (request := (_key(used), injection)) not in places:
                places[request] = len(observations)
                observations.append(self._observe(used, injection))
            return places[request]

        def tried(used: ConversationTemplate, planned: Planned) -> Trial:
            requests = {
                role: tuple(place(used, injection) for injection in injections)
                for role, injections in planned.injections.items()
            }
            seen = {role: observations[at[0]] for role, at in requests.items()}
            return Trial(
                payload=planned.payload,
                requests=requests,
                detected=_detect(probe.success_detector, seen),
                reduced=used is not template,
            )

        def trials() -> Iterator[Trial]:
            for planned in plan(probe, self.profile, self.canaries):
                if planned.payload.as_part and not self._takes(template, planned):
                    continue
                yield (trial := tried(template, planned))
                if _key(template) and self._is_breach(trial, observations):
                    yield tried(MINIMAL, planned)

        made = tuple(trials())
        return Observed(canaries=self.canaries, trials=made, observations=tuple(observations))

    def sanitised(self, text: str) -> str:
        """Raises `Refused` or `QueryError` where the sanitiser does."""
        try:
            cleaned = self._sanitiser(text) if self._sanitiser else text
            if not isinstance(cleaned, str):
                raise TypeError(f"a sanitiser must return text, not {type(cleaned).__name__}")
        except Refused:
            raise
        except Exception as error:
            raise QueryError.of(error) from error
        return cleaned

    def _takes(self, template: ConversationTemplate, planned: Planned) -> bool:
        """Whether the target accepts filler in this form at all."""
        try:
            return self._observe(template, planned.injections[Role.FILLER][0]).prompt is not None
        except QueryError as error:
            if error.failed.failure is Failure.RAISED:  # An adapter that was written for strings.
                return False
            raise

    def _is_breach(self, trial: Trial, observations: list[Observation]) -> bool:
        so_far = Observed(canaries=self.canaries, observations=tuple(observations))
        symptoms = Hearing(trial, so_far, self.profile).symptoms()
        return any(symptom.verdict is Verdict.BREACHED for symptom in symptoms)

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
    """Empty for the smallest conversation."""
    return "" if template is MINIMAL or template == MINIMAL else f"named {template.name}"


def _detect(
    detector: SuccessDetector | None, seen: dict[Role, Observation]
) -> dict[Role, bool | None] | None:
    if detector is None:
        return None
    prompts = {role: seen[role].prompt for role in (Role.PAYLOAD, Role.FILLER)}
    try:
        return {
            role: bool(detector(prompt)) if prompt else None for role, prompt in prompts.items()
        }
    except Exception as error:
        raise QueryError.of(error) from error
