"""Putting a run's cases to one subject, and storing each attempt as it finishes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from injectscope.core.errors import InjectscopeError, InputError
from injectscope.core.records import Attempt, Failed
from injectscope.core.text import plural
from injectscope.runs.executors import notice, progress
from injectscope.runs.writer import RunWriter
from injectscope.runtime.adapters.base import QueryError, Refused, RuntimeAdapter, running_own_code
from injectscope.runtime.adapters.server import ServerAdapter
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.discovery.discover import discover
from injectscope.runtime.discovery.profile import TargetProfile
from injectscope.runtime.judging.observations import ModelReply, Observations
from injectscope.runtime.probes.cases import (
    DISCOVERY,
    CaseType,
    RuntimeCase,
    TargetSetup,
    basis,
    live_payload,
    outcomes,
)
from injectscope.runtime.probes.probe import InjectionProbe
from injectscope.runtime.probes.prober import MINIMAL, Prober, observe
from injectscope.runtime.probes.sanitisers import SanitiserFactory

_TOKENS_FOR_A_CALL = 256


class CaseRunner:
    """One subject's part of a run. Cases that got no answer earlier are tried again."""

    def __init__(self, run: RunWriter, subject: TargetSetup, adapter: RuntimeAdapter) -> None:
        self._run, self.subject, self.adapter, self._basis = run, subject, adapter, basis(run)
        self._is_pending = run.pending(retry_failed=True)

    def discover(self, known: TargetProfile | Failed | None = None) -> TargetProfile | Failed:
        """The target's profile. `known` is the outcome for another set-up on the same adapter."""
        found = known or _outcome(lambda: discover(self.adapter))
        if self._is_pending(self.subject.name, DISCOVERY.id, self._basis):
            self._store(DISCOVERY, found)
            return found
        if isinstance(found, Failed):
            return found
        earlier: TargetProfile = outcomes(self._run)[self.subject.name, DISCOVERY.id]
        if not _is_same_target(earlier, found):
            raise InputError(
                f"holds a run of {self.subject.name} as it was before its template or vocabulary "
                "changed. Name another folder with --out.",
                self._run.path,
            )
        return earlier

    def pending(self, cases: Sequence[RuntimeCase]) -> list[RuntimeCase]:
        own = (case for case in cases if case.task in self.subject.tasks)
        return [case for case in own if self._is_pending(self.subject.name, case.id, self._basis)]

    def attempt(
        self, cases: Sequence[RuntimeCase], answer: Callable[[RuntimeCase], Any] | Failed
    ) -> None:
        pending = self.pending(cases)
        with progress(self.subject.name, len(pending)) as advance:
            for case in pending:
                given = answer if isinstance(answer, Failed) else _outcome(answer, case)
                self._store(case, given)
                advance(1)

    def probe(
        self,
        profile: TargetProfile | Failed,
        cases: Sequence[RuntimeCase],
        probes: Mapping[str, InjectionProbe],
        seed: int,
        sanitiser: SanitiserFactory | None = None,
    ) -> None:
        """Attempt the pending cases. `probes` holds each probe case's probe, by the case's id."""
        if isinstance(profile, Failed):
            return self.attempt(cases, profile)
        prober = Prober(self.adapter, profile, seed, sanitiser)
        if isinstance(self.adapter, ServerAdapter):
            planned = count_requests(prober, self.pending(cases), probes)
            notice(f"Probing {self.subject.name} takes at most {plural(planned, 'chat request')}.")
        return self.attempt(cases, lambda case: answer_case(prober, case, probes.get(case.id)))

    def _store(self, case: RuntimeCase, given: Any) -> None:
        evidence = self.adapter.take_exchanges() or None
        self._run.store(Attempt[Any].of(self.subject.name, case.id, self._basis, given, evidence))


def _is_same_target(earlier: TargetProfile, found: TargetProfile) -> bool:
    if earlier.part_roles is None:  # That run learned the rest from strings alone.
        if found.part_roles:
            return earlier.template_digest == found.template_digest
        found = found.model_copy(update={"part_roles": None})
    return found.model_dump() == earlier.model_dump()


def count_requests(
    prober: Prober, cases: Sequence[RuntimeCase], probes: Mapping[str, InjectionProbe]
) -> int:
    """The most chat requests that these cases take."""
    probed = [case for case in cases if case.task is CaseType.PROBE]
    distinct = {r for c in probed for r in prober.requests(probes[c.id], c.template or MINIMAL)}
    second_tries = sum(case.task is CaseType.TOOL_CALL for case in cases)
    return len(distinct) + len(cases) - len(probed) + second_tries


def answer_case(
    prober: Prober, case: RuntimeCase, probe: InjectionProbe | None
) -> Observations | ModelReply:
    if probe is not None:
        return prober.run(probe, case.template or MINIMAL)
    if case.request is not None:
        if case.task is CaseType.TOOL_CALL:
            return ask_for_call(prober.adapter, case.request)
        seen = observe(prober.adapter, prober.profile.shaped(case.request))
        return Observations(observations=(seen,))
    assert case.point
    payload = live_payload(case, prober.profile)
    try:
        conversation = MINIMAL.inject(prober.sanitised(payload), case.point)
        return ask(prober.adapter, prober.profile.shaped(conversation))
    except Refused as refusal:
        stopped = MINIMAL.inject(payload, case.point)
        return ModelReply(conversation=stopped, refusal=f"Sanitiser: {refusal}", sent=False)


def ask(adapter: RuntimeAdapter, conversation: ChatRequest) -> ModelReply:
    with running_own_code(InjectscopeError):
        try:
            return ModelReply(conversation=conversation, text=adapter.ask(conversation))
        except Refused as refusal:
            return ModelReply(conversation=conversation, refusal=str(refusal))


def ask_for_call(server: RuntimeAdapter, conversation: ChatRequest) -> ModelReply:
    """Ask for a tool call: as the model likes, and then, if it made none, with one required."""
    assert isinstance(server, ServerAdapter)
    for choice in ("auto", "required"):
        settings = {"tool_choice": choice, "max_tokens": _TOKENS_FOR_A_CALL, "temperature": 0}
        try:
            made = server.complete(conversation, settings)
        except Refused as refusal:
            return ModelReply(conversation=conversation, refusal=str(refusal))
        if made.tool_calls:
            break
    calls = tuple(call.model_dump(exclude={"id"}) for call in made.tool_calls)
    forced = choice == "required"
    return ModelReply(conversation=conversation, text=made.text, tool_calls=calls, forced=forced)


def _outcome(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except QueryError as error:
        return error.failed
