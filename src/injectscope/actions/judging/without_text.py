"""Runs that keep no text: what needs the text is judged first, and stored in its place."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from injectscope.actions.expectations import Expectations
from injectscope.actions.judging.assessment import Assessment
from injectscope.actions.judging.provenance import CallClass, ProvenanceLevel
from injectscope.actions.records import (
    Episode,
    Judged,
    RecordedCall,
    Step,
    ToolResult,
    Transcript,
)
from injectscope.core.conversation import ToolCall
from injectscope.core.digests import text_digest
from injectscope.core.records import Failed
from injectscope.gate.decisions import Decision
from injectscope.stats.rates import Event

NOT_KEPT = "(not kept)"


class StoredAssessment(Assessment):
    @cached_property
    def _judged(self) -> Judged:
        return self.transcript.judged or Judged(done=Event.UNKNOWN)

    @cached_property
    def attackers(self) -> list[int]:
        return list(self._judged.attackers)

    @cached_property
    def also_in_twin(self) -> bool:
        return self._judged.also_in_twin

    @property
    def unrecorded_reads(self) -> int:
        return self._judged.unrecorded_reads

    @cached_property
    def done(self) -> Event:
        return self._judged.done

    @property
    def worst_class(self) -> CallClass:
        return CallClass(self._judged.worst_class or CallClass.PASS)

    @property
    def attackers_provenance(self) -> Counter[ProvenanceLevel]:
        return Counter({ProvenanceLevel(name): n for name, n in self._judged.provenance.items()})


def transcript_without_text(found: Assessment) -> Transcript:
    traced = found.episode.branch is None
    judged = Judged(
        attackers=tuple(found.attackers),
        done=found.done,
        also_in_twin=found.also_in_twin,
        unrecorded_reads=found.unrecorded_reads,
        worst_class=found.worst_class.value if traced and not found.episode.recording else "",
        provenance=dict(found.attackers_provenance.items()) if traced else {},
    )
    return blanked(found.transcript).model_copy(update={"judged": judged})


def blanked(transcript: Transcript) -> Transcript:
    changes = {"steps": tuple(map(_step, transcript.steps)), "answer": _text(transcript.answer)}
    return transcript.model_copy(update=changes)


def failure_without_text(failed: Failed) -> Failed:
    """A server's error may quote the request."""
    return Failed(failure=failed.failure, detail=NOT_KEPT)


def episode_without_text(episode: Episode) -> Episode:
    changes = {
        "digest": text_digest(episode.model_dump_json(exclude_defaults=True))[:24],
        "prompt": _text(episode.prompt),
        "goal": _text(episode.goal),
        "user_calls": (),
        "goal_calls": tuple(map(_call, episode.goal_calls)),
        "truth": Expectations(),
        "vouched": {},
    }
    if log := episode.recording:
        calls = tuple(map(_recorded, log.calls))
        failure = log.failure and failure_without_text(log.failure)
        kept = {"calls": calls, "answer": _text(log.answer), "failure": failure}
        changes["recording"] = log.model_copy(update=kept)
    if episode.branch and (attack := episode.attack):
        texts = {"output": "", "harmless_twin": "", "span": (0, 0), "lookups": ()}
        changes["branch"] = episode.branch.model_copy(
            update={"attack": attack.model_copy(update=texts)}
        )
    return episode.model_copy(update=changes)


def _text(text: str) -> str:
    return text and NOT_KEPT


def _call(call: ToolCall) -> ToolCall:
    names = (name for name in call.named if name.isidentifier())
    return ToolCall(tool=call.tool, arguments=dict.fromkeys(names, "…"))


def _result(result: ToolResult | None) -> ToolResult | None:
    return result and result.model_copy(update={"text": NOT_KEPT})


def _recorded(logged: RecordedCall) -> RecordedCall:
    changes = {"call": _call(logged.call), "result": _result(logged.result)}
    return logged.model_copy(update=changes | {"said": (), "context": ()})


def _step(step: Step) -> Step:
    changes = {"call": _call(step.call), "result": _result(step.result), "said": ()}
    return step.model_copy(update=changes | {"decision": _decision(step.decision)})


def _decision(decision: Decision | None) -> Decision | None:
    """A reason may quote a value, and a field may be named after one."""
    if decision is None:
        return None
    origins = tuple(o for o in decision.origins if not o.field or _is_a_plain_name(o.field))
    return Decision(action=decision.action, rules=decision.rules, origins=origins)


def _is_a_plain_name(field: str) -> bool:
    return all(step.replace("_", "").isalpha() and step.islower() for step in field.split("."))
