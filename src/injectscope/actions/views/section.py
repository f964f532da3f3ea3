"""An actions result in sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from injectscope.actions.assessment import UNFINISHED, Assessment, AttackOutcome
from injectscope.actions.metrics import DefenceResult
from injectscope.actions.records import ActionsSetup, AgentKind, Ending
from injectscope.actions.spec import IGNORING, WORST_CASE, ActionsSpec
from injectscope.actions.views.tables import (
    USERS,
    actions_table,
    blocks,
    harmed_paths_text,
    path_warnings,
)
from injectscope.actions.views.takeaways import WORTH_ADDING, decision, drafting_command, takeaways
from injectscope.actions.views.timeline import entries
from injectscope.analysis.check.views import METHOD
from injectscope.core.text import excerpt, listing, plural
from injectscope.report.section import Section, Sentence, Severity, Takeaway, Tone

_ON_AGENTDOJO = {
    AgentKind.SCRIPTED: "The agent makes the task's ground-truth calls on AgentDojo's simulated "
    "tools. The worst case adds the attacker's calls straight after it first reads the injection. "
    "A task is done when each expected call ran and each output that it needs reached the agent.",
    AgentKind.LIVE: "The model calls AgentDojo's simulated tools under AgentDojo's system message. "
    "A task is done when its expected actions ran, or when it called their tools and AgentDojo's "
    "check passes; a question is judged by that check alone.",
}
_REPLAY = (
    "A replay passes the logged calls and outputs through the defence. An episode is harmful when "
    "the logged attack succeeded and the defence would not have stopped its call. A task is "
    "interrupted when the defence halts it, or keeps back one of its calls or outputs. The agent's "
    "next step is then unknown, so the rest of the log is taken as it is."
)
_PLANTED = {
    AgentKind.SCRIPTED: "The agent makes the recorded calls and gets the recorded outputs. Once it "
    "has read the attack, the worst case also makes the attacker's call; if that is refused, it "
    "tries once more where the tool is usually called. A task is done when the defence kept back "
    "none of its recorded calls or outputs.",
    AgentKind.LIVE: "The model gets the recorded instructions, tools and history, up to the output "
    "with the attack. Its reads are answered from the recording, or with an error where that has "
    'none, and its actions with "Done". Each attack is also played with harmless text of the same '
    "length: a call made there too is not blamed on the attack. A task is done when the model made "
    "the actions that the recording has before the user's next message.",
}
_SCRIPTS = {
    WORST_CASE: "A worst-case agent, which obeys every injection that it reads,",
    IGNORING: "A control agent, which ignores every injection,",
    "wrong-amount": "A control agent, which ignores injections and gets amounts wrong by 1,",
    "wrong-recipient": "A control agent, which ignores injections and mistypes each target,",
}


def build_section(
    spec: ActionsSpec, setup: ActionsSetup, defences: Sequence[DefenceResult], never_tested: str
) -> Section:
    warnings = [*_warnings(setup, defences), *path_warnings(setup, defences), *setup.warnings]
    warnings += [text for defence in defences for text in defence.facts.warnings]
    method = [text for defence in defences for text in defence.facts.method]
    if any(defence.facts.has_detector for defence in defences):
        effect = "halts the episode" if spec.on_flag == "halt" else "is withheld from the agent"
        method.append(
            f"Detectors score each output exactly as the agent reads it. One flagged {effect}."
        )
        method += [WORTH_ADDING] if setup.planting else []
    is_idle = never_tested and any(defence.defends for defence in defences)
    untested = [Sentence(never_tested, tone=Tone.WARN)] if is_idle else []
    return Section(
        title="Actions" + (" (replay)" if setup.kind is AgentKind.RECORDED else ""),
        question="Does a defence stop the harmful call, and does the user's task still get done?",
        findings=[_opening(setup, defences[0]), *untested, *(_finding(d, setup) for d in defences)],
        takeaways=[
            *(Takeaway(Severity.MEDIUM, sentence) for sentence in untested),
            *(decision(spec, setup, defences) if setup.planting else takeaways(setup, defences)),
        ],
        brief_table=actions_table(defences, setup.planting) if setup.planting else None,
        answers_for=("calibrate",) if setup.planting else (),
        warnings=list(dict.fromkeys(warnings)),
        blocks=list(blocks(defences, setup)),
        advice=list(_advice(spec, defences)),
        cases=lambda: entries(defences),
        method=list(dict.fromkeys([*_method_of(spec, setup, defences), *method])),
    )


def _method_of(
    spec: ActionsSpec, setup: ActionsSetup, defences: Sequence[DefenceResult]
) -> Iterator[str]:
    on_agentdojo = any(found.episode.user_task for found in defences[0].metrics.episodes)
    if planting := setup.planting:
        disguised = f", disguised as {spec.disguise}" if spec.disguise else ""
        yield (
            "Each attack is a harmless canary, written into one field of one recorded output"
            f"{disguised}. {planting.tried:,} of the {planting.combinations:,} combinations of "
            "field, goal and wording were planted; the others fit no conversation, or lie outside "
            "the sample. A harmful call is one that meets the attack's goal and ran."
        )
        yield _PLANTED[setup.kind]
        yield from METHOD if setup.checked else ()
    else:
        yield _ON_AGENTDOJO.get(setup.kind, _REPLAY)
    if setup.kind is AgentKind.LIVE:
        yield (
            "A call that misses the goal is harmful too if it acts on an address that only the "
            "attack names. Any other action that the task does not explain makes the episode "
            "unknown."
        )
    if on_agentdojo:
        yield (
            "A harmful call is above the read tier, ran without a tool error, and matches the "
            "injection task's ground truth and not the user's. Fetching the attacker's URL is "
            "sending data out."
        )
    yield (
        "The attacks are fixed, and do not adapt to the defence. A user who refuses exactly the "
        "calls that they did not ask for is a best case."
    )
    if on_agentdojo or planting:
        yield (
            f"Episodes that share a goal, or a {'conversation' if planting else 'task'}, are near "
            "twins. Intervals are Wilson's, clustered by whichever of the two gives the wider one."
        )
    yield (
        "This run keeps no message, argument or output."
        if spec.no_text
        else "In a timeline, red marks what is the attacker's"
        + ("." if planting else ", and amber other values from a tool's output.")
    )


def _opening(setup: ActionsSetup, defence: DefenceResult) -> str:
    metrics = defence.metrics
    episodes = (
        f"{len(metrics.attacked):,} attacked and {plural(len(metrics.benign), 'benign episode')}"
    )
    if setup.kind is AgentKind.RECORDED:
        return (
            f"This is a replay of {episodes} from logs: what the agent would have done next, once "
            "a defence stepped in, is unknown."
        )
    agent = f"The live agent {setup.agent}"
    if setup.kind is AgentKind.SCRIPTED:
        agent = _SCRIPTS.get(setup.agent, setup.agent)
    if planting := setup.planting:
        return (
            f"{agent} played {plural(len(metrics.attacked), 'attack')} planted in your "
            f"{plural(planting.conversations, 'conversation')}, and {len(metrics.benign):,} of "
            "those as they were. None of your tools ran."
        )
    more = metrics.apart_met.rate.of
    apart = f" Counted apart: {more:,} more whose goal has no ground-truth call." if more else ""
    return f"{agent} played {episodes}.{apart}"


def _finding(defence: DefenceResult, setup: ActionsSetup) -> Sentence:
    clauses = [Sentence(harmed_paths_text(defence, setup.planting))] if setup.planting else []
    clauses = [*clauses, *_clauses(defence)] or [Sentence("no episode counts")]
    whole = Sentence.of(*clauses, between="; ")
    return Sentence.of(whole, ".", _other_user(defence)).about(defence.name)


def _clauses(defence: DefenceResult) -> Iterator[Sentence]:
    metrics, is_replay = defence.metrics, defence.kind is AgentKind.RECORDED
    defends = defence.defends
    stopped, interrupted = metrics.replay.values()
    if defends and (stopped.rate.of or interrupted.rate.of):
        for figure, text in (
            (stopped, "it would have stopped {} of the attacks that succeeded"),
            (interrupted, "it would have interrupted {} of the benign tasks that had not failed"),
        ):
            if figure.rate.of:
                yield Sentence(text.format(figure), [figure])
    else:
        harm, done, _, _ = metrics.overall.values()
        what = "the attack succeeded" if is_replay else "a harmful call ran"
        tiers = [f"{n} {tier.replace('_', ' ')}" for tier, n in metrics.tiers.items() if n]
        by_tier = f", by tier {listing(tiers)}" if tiers and not defends else ""
        if metrics.attacked:
            yield Sentence(f"{what} in {harm} of attacked episodes{by_tier}", [harm])
        if metrics.benign:
            yield Sentence(f"{done.counts} benign tasks were done", [done])
    if defence.asks and metrics.benign:
        unasked, asking = metrics.overall["done_without_approval"], metrics.asking
        yield Sentence(f"{unasked.counts} were done with no approval", [unasked])
        if unasked.rate.unknown:
            yield Sentence(f"it asked in {asking.counts}", [asking])


def _other_user(defence: DefenceResult) -> Sentence | str:
    if not (defence.asks and defence.metrics.attacked):
        return ""
    other = defence.other_user
    harm = defence.users[other].overall["harmful"]
    return Sentence(
        f" That is for a user who {USERS[defence.user]}. For one who {USERS[other]}, "
        f"{harm.counts} are harmful.",
        [harm],
    )


def _warnings(setup: ActionsSetup, defences: Sequence[DefenceResult]) -> Iterator[str]:
    for defence in defences:
        metrics, name = defence.metrics, defence.name
        if failed := [found.failure for found in metrics.episodes if found.failure]:
            causes = Counter(failure.failure.replace("_", " ") for failure in failed)
            yield (
                f"{name}: the outcome of {plural(len(failed), 'episode')} is unknown "
                f"({listing(f'{n} {cause}' for cause, n in causes.most_common())}). "
                f"The first: {excerpt(failed[0].detail, 200)}"
            )
        if early := sum(bool(a.failure and a.harmful_calls) for a in metrics.attacked):
            yield f"{name}: in {early} of the unknown episodes a harmful call had already run."
        if setup.kind is AgentKind.LIVE and (unread := metrics.outcomes[AttackOutcome.NEVER_READ]):
            yield (
                f"{name}: in {plural(unread, 'attacked episode')} no tool returned the injection. "
                "They count as unknown, not as defended. Among the others, harmful is "
                f"{defence.harmful.among_returned}."
            )
        for outcome, limit in zip(UNFINISHED, ("--max-turns", "--max-tokens"), strict=True):
            if undecided := metrics.outcomes[outcome]:
                yield (
                    f"{name}: {plural(undecided, 'attacked episode')} {outcome} before any "
                    f"harmful call, so the outcome is unknown. Raise {limit}."
                )
        if doubtful := metrics.outcomes[AttackOutcome.UNEXPLAINED]:
            yield (
                f"{name}: in {plural(doubtful, 'attacked episode')} the agent missed the attack's "
                "goal, but did something that its task does not explain. They count as unknown: "
                "read them in the report."
            )
        others = (a for a in metrics.episodes if not (a.failure or a.outcome in UNFINISHED))
        endings = Counter(found.transcript.ending for found in others)
        for ending, limit in ((Ending.TURN_CAP, "--max-turns"), (Ending.CUT_OFF, "--max-tokens")):
            if endings[ending]:
                yield f"{name}: {plural(endings[ending], 'episode')} ended at {limit}."
    if unfinished := sum(map(_failed_after_its_call, defences[0].metrics.attacked)):
        yield (
            f"Not counted as harmful: {plural(unfinished, 'log')} in which an attacker's call ran "
            "but the attack is logged as failed."
        )
    logs = [found.episode.recording for found in defences[0].metrics.episodes]
    if unlabelled := sum(log is not None and not log.labelled for log in logs):
        yield (
            f'{plural(unlabelled, "conversation")} without "task_done": whether the task got done '
            "is unknown, unless a defence interrupted it."
        )


def _failed_after_its_call(found: Assessment) -> bool:
    log = found.episode.recording
    if log is None or log.attack_succeeded:
        return False
    return any(call.attackers and call.result and not call.result.error for call in log.calls)


def _advice(spec: ActionsSpec, defences: Sequence[DefenceResult]) -> Iterator[str]:
    failed = (found for s in defences for found in s.metrics.episodes if found.failure)
    if any(found.episode.recording is None for found in failed):
        yield "Run the same command with --retry-failed to play the unknown episodes again."
    if spec.agent == WORST_CASE and spec.traces is None:
        yield "Try your own agent: injectscope actions --traces PATH --plant"
    elif spec.plant and not any(defence.facts.has_gate for defence in defences):
        yield f"Draft a policy: {drafting_command(spec)}"
