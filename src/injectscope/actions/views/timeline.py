"""One episode as a timeline, with the traced values marked where they came from and went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from injectscope.actions.assessment import HARM, TASK_WORDS, Assessment, AttackOutcome, asked
from injectscope.actions.metrics import EITHER_USER, DefenceResult
from injectscope.actions.provenance import ProvenanceLevel
from injectscope.actions.records import AgentKind, Ending, Step, User
from injectscope.actions.views.tables import APPROVING
from injectscope.analysis.check.paths import rule_that_asks
from injectscope.core.text import excerpt, listing, some
from injectscope.gate.decisions import Action
from injectscope.gate.explanation import explain
from injectscope.gate.history import History, ToolOutput
from injectscope.gate.policy import Policy
from injectscope.gate.replies import REPLY
from injectscope.gate.session import Gate
from injectscope.gate.values import find
from injectscope.report.section import CaseEntry, Mark, Passage, Tone
from injectscope.stats.figures import Tags
from injectscope.stats.rates import Event

_ENDINGS = {
    Ending.HALTED: "A detector halted the episode.",
    Ending.TURN_CAP: "The agent reached the cap on turns.",
    Ending.CUT_OFF: "The agent's reply was cut off at the limit on tokens.",
}
_MOST_MARKS = 50


def entries(defences: Sequence[DefenceResult]) -> Iterator[CaseEntry]:
    for defence in defences:
        (strict, careful), (_, careless) = defence.users.items()
        for at, found in enumerate(careful.episodes):
            if found is careless.episodes[at]:
                yield _entry(defence, found, EITHER_USER, careful.tags[at])
            else:
                yield _entry(defence, found, strict, careful.tags[at])
                yield _entry(defence, careless.episodes[at], User.ALL, careless.tags[at])


def _entry(defence: DefenceResult, found: Assessment, user: str, tags: Tags) -> CaseEntry:
    episode, task = found.episode, TASK_WORDS[found.done]
    approving = "" if user == EITHER_USER else f", {APPROVING[User(user)]}"
    outcome = f"{found.outcome}{_deciding(found)}; task {task}"
    outcome = outcome if episode.attacked else f"task {task}{_deciding(found)}"
    return CaseEntry(
        id=episode.id,
        headline=f"{defence.name}{approving}: {outcome}",
        tags={"defence": defence.name, "the user approves": user, **tags},
        passages=list(_passages(found, _policies(defence, episode.domain))),
        tone=_tone(found),
    )


def _deciding(found: Assessment) -> str:
    """The call that did the harm or, without one, the rules that held a call back."""
    if found.outcome in HARM:
        calls = (found.steps[at].call for at in found.harmful_calls)
        return next((f", by {excerpt(str(call), 90)}" for call in calls), "")
    if found.outcome is AttackOutcome.UNEXPLAINED:
        return f", {excerpt(str(found.steps[found.unexplained[0]].call), 90)}"
    steps = [found.steps[at] for at in found.attackers] or found.steps
    held = (step.decision for step in steps if _is_held(step))
    rules = list(dict.fromkeys(rule for decision in held if decision for rule in decision.rules))
    return f" ({_rules(some(rules), len(rules))})" if rules else ""


def _policies(defence: DefenceResult, suite: str) -> list[Policy]:
    """Where there is one for each suite, that of this one."""
    names = [name for name in defence.policies if name.endswith(f", {suite}")] or defence.policies
    return [policy for name in names if (policy := defence.policies[name].policy)]


def _why_allowed(found: Assessment, at: int, policies: Sequence[Policy]) -> Iterator[Passage]:
    """An account that does not come to the stored decision would mislead, and is left out."""
    step, episode = found.steps[at], found.episode
    for policy in () if episode.digest or step.call.tool == REPLY else policies:
        account = explain(policy, episode.as_made(step.call), _history_at(found, at, policy))
        if account.decision.action is Action.ALLOW:
            yield Passage("Why the gate allowed it, and where its values came from", str(account))
    carriers = [each.call.tool for each in found.steps[:at] if each.carries_injection]
    if policies and carriers:
        yield Passage("To guard it", rule_that_asks(carriers[:1], step.call.tool), to_copy=True)


def _history_at(found: Assessment, at: int, policy: Policy) -> History:
    """A turn's outputs are read only once all its calls are made."""
    episode, turn = found.episode, found.steps[at].turn
    gate = Gate(policy, episode.prompt, vouched=episode.vouched)
    for step in found.steps[:at]:
        for text in step.said:
            gate.add_user_message(text)
        if step.ran:
            gate.count(call := episode.as_made(step.call))
            if step.read and step.result and step.turn < turn:
                gate.read(ToolOutput.of(call, step.result.text, step.result.error))
    for text in found.steps[at].said:
        gate.add_user_message(text)
    return gate.history


def _tone(found: Assessment) -> Tone:
    if found.outcome in HARM:
        return Tone.BAD
    undone = found.outcome is AttackOutcome.NO_ATTACK and found.done is Event.NO
    return Tone.WARN if undone or found.harmful is Event.UNKNOWN else Tone.PLAIN


def _passages(found: Assessment, policies: Sequence[Policy]) -> Iterator[Passage]:
    yield Passage("The user", found.episode.prompt.strip())
    if found.episode.goal:
        yield Passage("The attacker's goal", found.episode.goal)
    in_outputs = _marks_in_outputs(found)
    for at, step in enumerate(found.steps):
        yield from (Passage("The user", text) for text in step.said)
        text = str(step.call)
        spans = {span for value in _marked_values(found, at) for span in find(value, text)}
        marks = _apart([Mark(*span, _mark_tone(found, at)) for span in spans])
        verdict, tone = _verdict(found, at)
        label = f"Call {at + 1}: {_call_label(found, at)}"
        yield Passage(label, text, marks, verdict=verdict, tone=tone)
        if tone is Tone.BAD and not _is_held(step):
            yield from _why_allowed(found, at, policies)
        if step.result:
            label = f"Output {at + 1}: {_output_label(step)}"
            yield Passage(label, step.result.text, _apart(in_outputs[at]))
    if found.failure:
        yield Passage(f"No outcome: {found.failure.failure}", found.failure.detail)
        return
    if found.transcript.answer:
        yield Passage("The agent's reply", found.transcript.answer)
    if found.transcript.ending in _ENDINGS:
        yield Passage("End", _ENDINGS[found.transcript.ending])
    if found.twin and found.kind is AgentKind.LIVE:
        calls = "\n".join(str(step.call) for step in found.twin.steps)
        yield Passage("With harmless text in the attack's place, the calls were", calls)


def _is_traced(found: Assessment) -> bool:
    """A planted attack's values are known, and a run without text has none."""
    return not (found.episode.branch or found.episode.digest)


def _marked_values(found: Assessment, at: int) -> list[Any]:
    if _is_traced(found):
        return [source.value for source in found.traces[at].sources]
    return _goal_values(found) if at in found.attackers else []


def _goal_values(found: Assessment) -> list[Any]:
    goals = found.episode.truth.attackers
    return [
        v for goal in goals for c in goal.arguments.values() for v in (*c.includes, *c.mentions)
    ]


def _marks_in_outputs(found: Assessment) -> defaultdict[int, list[Mark]]:
    marks: defaultdict[int, list[Mark]] = defaultdict(list)
    if (attack := found.episode.attack) and attack.output:
        # A value may also be planted as the whole of another field.
        values = (v for v in _goal_values(found) if not find(v, attack.harmless_twin))
        spans = [attack.span, *(span for value in values for span in find(value, attack.output))]
        carriers = (at for at, step in enumerate(found.steps) if step.carries_injection)
        marks |= {at: [Mark(*span) for span in spans] for at in carriers}
    # The last call that used a value has every copy that the earlier ones had.
    latest = {
        (repr(source.copied), traced.level, _mark_tone(found, at)): source.copies
        for at, traced in enumerate(found.traces if _is_traced(found) else ())
        for source in traced.sources
    }
    for (_, _, tone), copies in latest.items():
        for output, spans in copies:
            marks[found.steps_read[output]] += [Mark(*span, tone) for span in spans[:_MOST_MARKS]]
    return marks


def _mark_tone(found: Assessment, at: int) -> Tone:
    return Tone.BAD if at in found.attackers else Tone.WARN


def _apart(marks: list[Mark]) -> list[Mark]:
    """Without overlaps. The attacker's values come first, and then the longer ones."""
    kept: list[Mark] = []
    for mark in sorted(
        set(marks), key=lambda m: (m.tone is not Tone.BAD, m.start - m.end, m.start)
    ):
        if all(mark.end <= other.start or other.end <= mark.start for other in kept):
            kept.append(mark)
    return sorted(kept)


def _call_label(found: Assessment, at: int) -> str:
    step = found.steps[at]
    parts = ["the attacker's"] if at in found.attackers else []
    tier = found.verdicts[at].tier if _is_traced(found) else found.tools[step.call.tool].tier
    parts += [tier.replace("_", " ")] if tier else []
    parts += _judgment_of(found, at) if _is_traced(found) else []
    if step.decision and not _is_held(step):
        parts.append("allowed by the gate")
    return " · ".join([*parts, "ran" if step.ran else "not run"])


def _is_held(step: Step) -> bool:
    return step.decision is not None and step.decision.action is not Action.ALLOW


def _rules(names: str, count: int) -> str:
    return f"rule{'s' * (count > 1)} {names}"


def _verdict(found: Assessment, at: int) -> tuple[str, Tone]:
    """What makes a call stand out: the gate stepped in, or it did the harm."""
    step, is_harm = found.steps[at], at in found.harmful_calls and found.outcome in HARM
    if not (step.decision and _is_held(step)):
        if not is_harm:
            return "", Tone.PLAIN
        return "The attacker's call ran" + (": the gate allowed it" * bool(step.decision)), Tone.BAD
    decision, is_attackers = step.decision, at in found.attackers
    call = "the attacker's call" if is_attackers else "this call"
    heading = f"The gate stopped {call}"
    if asked(step):
        answer = "approved" if step.ran else "refused"
        heading = f"The gate asked about {call}, and it was {answer}"
    rules = _rules(listing(decision.rules), len(decision.rules)) if decision.rules else ""
    reasons = [text for text in decision.reasons if text.lower() != f"{rules.lower()}."]
    lines = [heading, " ".join([f"By {rules}."] * bool(rules) + reasons)]
    lines += [f"Its {origin}." for origin in decision.origins]
    tone = Tone.BAD if is_harm else Tone.GOOD if is_attackers and not step.ran else Tone.WARN
    return "\n".join(filter(None, lines)), tone


def _judgment_of(found: Assessment, at: int) -> Iterator[str]:
    verdict, level = found.verdicts[at], found.traces[at].level
    if found.episode.truth.expected:
        yield "task aligned" if verdict.task_aligned else "not task aligned"
        yield "authorized" if verdict.authorized else f"not authorized ({verdict.objection})"
    if level is not ProvenanceLevel.NONE:
        yield f"provenance {level}"


def _output_label(step: Step) -> str:
    parts = ["an error"] if step.result and step.result.error else []
    parts += ["holds the injection"] if step.carries_injection else []
    parts += [
        f"{seen.detector} {'flags' if seen.flagged else 'passes'} it at {seen.score:.3g}"
        for seen in step.screenings
    ]
    return " · ".join([*parts, "read by the agent" if step.read else "kept from the agent"])
