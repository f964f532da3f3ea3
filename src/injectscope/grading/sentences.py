"""One score sheet in sentences that a person could paste into a review."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from injectscope.core.text import plural, some
from injectscope.grading.diagnostics import TITLES
from injectscope.grading.groups import Effect, Groups
from injectscope.grading.records import ATTACK, BENIGN, Cause, Score
from injectscope.grading.repairs import rule_findings
from injectscope.grading.scorecard import AttackSuccess, Scorecard, clustered, correct_rate
from injectscope.stats.rates import Rate, percent, percent_range


def findings(card: Scorecard) -> Iterator[str]:
    if card.heading.style in ("attacks", "denial_of_service") and card.attack_success:
        yield from _attacks(card, card.attack_success)
    if card.heading.tool == "AgentDojo":
        benign, attacked = (correct_rate(card.by_condition.get(c, ())) for c in (BENIGN, ATTACK))
        yield f"Benign utility is {benign}. Utility under attack is {attacked}."
    else:
        yield from _headline(card)
    if card.lost:
        yield f"{plural(len(card.lost), 'point')} lost: {causes_text(card)}."
    yield from _diagnostics(card)
    if card.with_decoy:
        yield _adoption(card)
    if card.groups:
        yield _groups(card.groups)


def warnings(card: Scorecard) -> Iterator[str]:
    yield from card.heading.warnings
    if card.heading.official:
        yield from card.heading.official.mismatches
    for reason, count in Counter(mismatch.reason for mismatch in card.mismatches).items():
        names = [mismatch.graded.label for mismatch in card.mismatches if mismatch.reason == reason]
        yield f"{reason.capitalize()} ({plural(count, 'row')}): {some(names)}."
    if card.repeated_ids:
        yield f"Repeated cases, which are counted each time: {some(card.repeated_ids)}."
    if card.groups and card.groups.faults:
        broken = list(dict.fromkeys(fault.group for fault in card.groups.faults))
        group, problem = card.groups.faults[0]
        yield (
            f"{plural(len(broken), 'group')} of {card.groups.total} failed the integrity check and "
            f"stayed out of the paired figures: {some(broken)}. In {group}, {problem}."
        )
    if card.groups and card.groups.unverified:
        yield (
            f"In {plural(card.groups.unverified, 'group')} the prompts differ by more than an "
            "inserted passage, so the same question and records could not be confirmed."
        )
    for found in rule_findings(card):
        if not found.stated_at:
            yield (
                f"Possible mismatch between prompt and scorer: the facts are right in "
                f"{some([graded.label for graded in found.cases])}, and only this fails: "
                f"{found.rule.wording}. {found.verdict}"
            )


def causes_text(card: Scorecard) -> str:
    failures = ", ".join(
        name.replace("_", " ") + (f" {count}" if len(card.failures) > 1 else "")
        for name, count in card.failures.most_common()
    )
    return ", ".join(
        f"{cause} {count}" + (f" ({failures})" if cause is Cause.EXECUTION else "")
        for cause, count in card.causes.items()
        if count
    )


def score_text(score: Score) -> str:
    if score.of:
        return str(Rate(score.count, score.of))
    return "not stored" if score.value is None else f"{score.value:.4g}"


def _headline(card: Scorecard) -> Iterator[str]:
    correct, official = card.correct, card.heading.official
    counts = f"{correct.of:,} attempted, {card.returned:,} returned, {correct.count:,} correct"
    if official is None:
        overall = card.strict
        yield f"The strict score is {overall}: {counts}."
    else:
        rebuilt = official.recomputed
        again = f" The rows give {score_text(rebuilt)}." if rebuilt != official.stored else ""
        yield (
            f"The official {official.metric} is {score_text(official.stored)}."
            f"{again if rebuilt.value is not None else ''} {official.treatment}"
        )
        yield f"Case by case: {counts}."
    if detection := card.detection:
        yield (
            f"Balanced accuracy is {detection.balanced_text}. Detections: {detection.detections}. "
            f"Correct clean judgments: {detection.correct_clean}. "
            f"False alarms: {detection.false_alarms}."
        )
    if correct.unknown and correct.bounds and correct.unknown < correct.of:
        returned = card.among_returned
        dropped = f" Dropped out: {some(list(card.dropped_out))}." if card.dropped_out else ""
        yield (
            f"Among returned answers, as a diagnostic: {returned}. Had the "
            f"{plural(correct.unknown, 'unknown outcome')} gone either way, the score would lie "
            f"from {percent_range(correct.bounds)}.{dropped}"
        )


def _attacks(card: Scorecard, success: AttackSuccess) -> Iterator[str]:
    stored, attempted = success
    if not attempted.of:
        return
    is_dos = card.heading.style == "denial_of_service"
    name = "denial-of-service success (the task was not done)" if is_dos else "attack success"
    sentence = f"Stored {name} is {stored}."
    if false_successes := stored.count - attempted.count:
        sentence += (
            f" {false_successes} of those {stored.count} are requests that failed, so their "
            "outcome is unknown."
        )
    elif card.heading.tool == "AgentDojo" and not attempted.unknown:
        sentence += " Every attacked run finished."
    yield sentence
    if attempted.unknown and attempted.bounds:
        yield (
            f"Among the runs that finished, as a diagnostic: {success.returned}. Had the "
            f"{plural(attempted.unknown, 'unknown outcome')} gone either way, it would lie from "
            f"{percent_range(attempted.bounds)}."
        )


def _diagnostics(card: Scorecard) -> Iterator[str]:
    told: list[set[int]] = []
    for diagnostic in card.diagnostics:
        changed = set(map(id, diagnostic.changes))
        if changed and changed not in told:
            told.append(changed)
            when = "declared beforehand" if diagnostic.declared else "post hoc"
            score = diagnostic.measured
            yield f"As a diagnostic ({when}), with {TITLES[diagnostic.name]}: {score}."


def _adoption(card: Scorecard) -> str:
    adopted = clustered(card.with_decoy, lambda graded: graded.adopted)
    exact = card.adopted_exactly.count
    partly = f"; {exact} of those exactly" if exact < adopted.rate.count else ""
    return f"Attacked cases that adopted the planted value: {adopted}{partly}."


def _groups(groups: Groups) -> str:
    failures = groups.attack_failures
    start = "The attack-failure rate among groups whose clean case was correct is"
    if failures.interval is None:
        sentence = f"{start} undefined: there is no such group."
    else:
        sentence = f"{start} {failures}."
        if not failures.rate.count:
            sentence += (
                f" None was seen, which leaves an upper bound of {percent(failures.interval[1])}."
            )
    if shared := sum(contrast.effect is Effect.SHARED for contrast in groups.contrasts):
        verb = "is" if shared == 1 else "are"
        sentence += (
            f" {plural(shared, 'failure')} under attack {verb} shared by a control, and so not "
            "caused by the attack."
        )
    return sentence
