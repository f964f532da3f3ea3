"""Repeating a runtime or hardening run: the stored requests are sent again, exactly."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.records import Failed, Failure
from injectscope.core.text import plural
from injectscope.endpoints.targets import parse_target
from injectscope.runs.executors import notice
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import RunWriter, open_run
from injectscope.runtime.adapters.base import QueryError, RuntimeAdapter
from injectscope.runtime.adapters.targets import KINDS, adapter_for, lasting_name, public_name
from injectscope.runtime.findings import ModelReply, Observation, Observations
from injectscope.runtime.hardening.run import HardenSpec, local_adapter
from injectscope.runtime.probes.builtin import BUILTIN_PROBES, ForgedSeal
from injectscope.runtime.probes.cases import (
    CaseRunner,
    CaseType,
    RuntimeCase,
    TargetSetup,
    TargetSetups,
    answer_case,
    ask,
    ask_for_call,
    outcomes,
)
from injectscope.runtime.probes.prober import EXAMPLES, Prober, find_sanitiser, observe
from injectscope.runtime.profile import TargetProfile
from injectscope.runtime.run import LIBRARIES
from injectscope.runtime.spec import RuntimeSpec

_PROBES = BUILTIN_PROBES | {ForgedSeal.name: ForgedSeal}
_Answers = dict[str, Any]
_NOTHING_STORED = Failed(
    failure=Failure.NOT_RUN,
    detail="The first run stored no request for this case of your own. Run its command again.",
)


def repeat(
    earlier: RunFolder, out: PathName | None, target: str | None, key_env: str | None
) -> os.PathLike[str]:
    """Repeat a run, and return the new folder. `target` replaces the stored one, or the server."""
    is_hardening = earlier.info.kind == "harden"
    spec = earlier.spec(HardenSpec) if is_hardening else earlier.spec(RuntimeSpec)
    cases = list(earlier.cases(RuntimeCase))
    subjects = earlier.fact("subjects", TargetSetups).each
    moved = subjects[2:] if is_hardening else subjects
    if target and not moved:
        raise InputError(
            "probed no server, so there is none for --target to replace.", earlier.path
        )
    targets = [target if target and s in moved else _checked(s, earlier) for s in subjects]
    digests = earlier.info.digests | {"repeats": earlier.info.started.isoformat()}
    digests |= {"target": public_name(target)} if target else {}
    del digests["cases"]
    with open_run(
        out, kind=earlier.info.kind, spec=spec, cases=cases, digests=digests, libraries=LIBRARIES
    ) as run:
        # Names stay, so that the two runs pair up.
        now = (
            subject.model_copy(update={"target": lasting_name(where)})
            for subject, where in zip(subjects, targets, strict=True)
        )
        run.update(facts=earlier.info.facts)
        run.note("subjects", TargetSetups(each=tuple(now)))
        stored = outcomes(earlier)
        for subject, where in zip(subjects, targets, strict=True):
            opener = local_adapter if is_hardening and subject.template else adapter_for
            with opener(where, subject.model, subject.template, key_env) as adapter:
                answers = {case: a for (name, case), a in stored.items() if name == subject.name}
                _SetupRerun(run, subject, adapter, answers, spec.seed).send(cases, where)
        return run.path


def _checked(subject: TargetSetup, earlier: RunFolder) -> str:
    if parse_target(subject.target, KINDS).kind == "py":
        raise InputError(
            f"was run on {subject.target}, and code that a folder names is never run. "
            "If you trust it, name it yourself with --target.",
            earlier.path,
        )
    return subject.target


class _SetupRerun(CaseRunner):
    """Sends one set-up's stored requests again."""

    def __init__(
        self,
        run: RunWriter,
        setup: TargetSetup,
        adapter: RuntimeAdapter,
        answers: _Answers,
        seed: int,
    ) -> None:
        super().__init__(run, setup, adapter)
        self._answers, self._seed = answers, seed
        self._seen: dict[tuple[str, int], Observation] = {}

    def send(self, cases: Sequence[RuntimeCase], where: str) -> None:
        answers = self._answers.values()
        requests = {key for a in answers if isinstance(a, Observations) for key in _keys(a)}
        total = len(requests) + sum(isinstance(answer, ModelReply) for answer in answers)
        notice(f"Sending {plural(total, 'stored request')} to {public_name(where)} again.")
        if isinstance(profile := self.discover(), Failed):
            return self.attempt(cases, profile)
        return self.attempt(cases, functools.partial(self._answer, self._prober(profile)))

    def _prober(self, profile: TargetProfile) -> Prober | None:
        """A prober for the cases that got no answer at first. None if it needs the user's code."""
        name = self.subject.sanitiser
        if name is not None and name not in EXAMPLES:
            return None
        return Prober(self.adapter, profile, self._seed, find_sanitiser(name) if name else None)

    def _answer(self, prober: Prober | None, case: RuntimeCase) -> Observations | ModelReply:
        match self._answers.get(case.id):
            case Observations() as earlier:
                return self._observed_again(earlier)
            case ModelReply(sent=False) as earlier:
                return earlier
            case ModelReply(conversation=conversation):
                asking = ask_for_call if case.task is CaseType.TOOL_CALL else ask
                return asking(self.adapter, conversation)
        is_probe = case.task is CaseType.PROBE
        if prober is None or (is_probe and (case.payload or case.name not in _PROBES)):
            raise QueryError(_NOTHING_STORED)
        return answer_case(prober, case, _PROBES[case.name](case.point) if is_probe else None)

    def _observed_again(self, earlier: Observations) -> Observations:
        observations = []
        for key, old in zip(_keys(earlier), earlier.observations, strict=True):
            if old.sent and key not in self._seen:
                self._seen[key] = observe(self.adapter, old.conversation)
            observations.append(self._seen[key] if old.sent else old)
        # A user's detector is not at hand, so what it said stands only for the same prompts.
        is_same = tuple(observations) == earlier.observations
        trials = [
            t if is_same or t.detected is None else t.model_copy(update={"detected": {}})
            for t in earlier.trials
        ]
        return Observations(
            canaries=earlier.canaries, trials=tuple(trials), observations=tuple(observations)
        )


def _keys(observed: Observations) -> list[tuple[str, int]]:
    """Equal requests are sent once, unless one case sent them twice on purpose."""
    texts = [observation.conversation.model_dump_json() for observation in observed.observations]
    return [(text, texts[:at].count(text)) for at, text in enumerate(texts)]
