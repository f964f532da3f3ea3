"""Runs that keep no text: what needs the text is judged first, and stored in its place."""

from __future__ import annotations

from injectscope.actions.assessment import Assessment
from injectscope.actions.expectations import Expectations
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

NOT_KEPT = "(not kept)"


def transcript_without_text(found: Assessment) -> Transcript:
    traced = found.episode.branch is None
    judged = Judged(
        attackers=tuple(found.attackers),
        unexplained=tuple(found.unexplained),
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
        "dispatchers": {},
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
