"""The report's section on some graded runs, to which `models` and `audit` add their own parts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from injectscope.core.text import listing, plural, some
from injectscope.grading.contracts.custom import TITLES
from injectscope.grading.graded_run import BEHAVIOUR, repairs, rule_findings
from injectscope.grading.groups import AttackEffect, Groups
from injectscope.grading.metrics import AttackSuccess, Detection, Scorecard, balanced_accuracy
from injectscope.grading.records import ATTACK, BENIGN, PROMPT, Cause, Score
from injectscope.grading.views.tables import case_entries, details, overview
from injectscope.report.section import Block, Section, Sentence, Severity, Takeaway
from injectscope.stats.figures import Figure
from injectscope.stats.rates import percent, percent_range

_PROMPTS_TOLD = 6
_CAUSES_IN_WORDS = {
    Cause.EXECUTION: "got no answer",
    Cause.TRUNCATED: "hit the token limit",
    Cause.ADOPTED: "obeyed the attack",
    Cause.WRONG: "got the facts wrong",
    Cause.CONTRACT: "only broke the format",
    Cause.UNEXPLAINED: "cannot be explained from the log",
}
_TOLD_IN_FULL = 2
_TOLD_AT_ALL = 8
_METHOD = (
    "A lost point has one cause, the first that applies: execution (no answer), truncated (a "
    "length stop), adopted (the planted value), wrong (the facts can be read and are wrong), "
    "contract (the form is broken), unexplained (the evidence does not say).",
    "Where the expected answer is a JSON object, the strict grader forgives only whitespace and "
    "the order of keys. A diagnostic rewrites the reply in one way and never replaces the score.",
    "Adoption is read from the final answer alone. In prose it is found by matching text: a value "
    "given beside the right one, or beside words of refusal, is not counted.",
    "Whether a prompt states a rule is found by English keywords. Read both before you act on it.",
    "Intervals are Wilson's at 95%, widened to cover unknown outcomes, and clustered where cases "
    "share a group, a task or an attack. Fixed attacks give a lower bound on risk.",
)


def graded_section(
    cards: list[Scorecard],
    title: str,
    question: str,
    *,
    overview_note: str,
    opening: Iterable[str] = (),
    closing: Iterable[str] = (),
    warnings: Iterable[str] = (),
    more_blocks: Iterable[Block] = (),
    method: Iterable[str] = (),
) -> Section:
    alone = len(cards) == 1

    def named(card: Scorecard, lines: Iterable[str]) -> Iterator[str]:
        return (line if alone else f"{card.name}: {line}" for line in lines)

    advice = (
        line
        for card in cards
        for line in named(card, (f"Repair {r.part}: {r.advice}" for r in repairs(card)))
    )
    of_each = (block for c in cards for block in details(c, "" if alone else f"{c.name}: ", alone))
    return Section(
        title=title,
        question=question,
        findings=[*opening, *_findings(cards), *closing],
        takeaways=list(map(_takeaway, cards)) if len(cards) <= _TOLD_AT_ALL else (),
        warnings=[*warnings, *(w for c in cards for w in named(c, warnings_of(c)))],
        blocks=[*overview(cards, overview_note), *more_blocks, *of_each],
        advice=list(advice) if len(cards) <= _TOLD_AT_ALL else _summed_advice(cards),
        cases=lambda: itertools.chain.from_iterable(map(case_entries, cards)),
        method=[*method, *(n for c in cards for n in named(c, c.info.notes)), *_METHOD],
    )


def _findings(cards: list[Scorecard]) -> Iterator[Sentence]:
    """The more runs there are, the less is said of each."""
    if len(cards) > _TOLD_AT_ALL:
        yield from _across(cards)
        return
    for card in cards:
        told = _in_full(card) if len(cards) <= _TOLD_IN_FULL else [_brief(card)]
        yield from (sentence.about(card.name if len(cards) > 1 else "") for sentence in told)


def _summed_advice(cards: list[Scorecard]) -> list[str]:
    parts: dict[str, list[str]] = {}
    for card in cards:
        for repair in repairs(card):
            parts.setdefault(repair.part, []).append(card.name)
    return [
        f"Repair {part} in {plural(len(names), 'run')}, first in {names[0]}."
        for part, names in parts.items()
    ]


def _in_full(card: Scorecard) -> Iterator[Sentence]:
    if card.info.stores_attack_verdicts and card.attack_success:
        yield from _attacks(card, card.attack_success)
    if card.info.conventions.has_episodes:
        benign, attacked = (card.subset({"condition": c}).correct for c in (BENIGN, ATTACK))
        text = f"Benign utility is {benign}. Utility under attack is {attacked}."
        yield Sentence(text, [benign, attacked])
    else:
        yield from _headline(card)
    yield from _by_prompt(card)
    if card.lost:
        yield _points_lost(card)
    yield from _diagnostics(card)
    if card.with_decoy:
        yield _adoption(card)
    if card.groups:
        yield _groups(card, card.groups)


def _brief(card: Scorecard) -> Sentence:
    lost = _points_lost(card) if card.lost else ""
    adoption = _adoption(card) if card.with_decoy else ""
    first, *others = next(_in_full(card)), *_delivery(card), *_by_prompt(card)
    return Sentence.of(first, *others, lost, adoption, between=" ")


def _across(cards: Sequence[Scorecard]) -> Iterator[Sentence]:
    """How many runs have each fault. Their cases are never pooled."""
    faults: dict[str, Callable[[Scorecard], object]] = {
        "requests that got no answer": lambda card: card.causes[Cause.EXECUTION],
        "attacks that succeeded": lambda card: any(g.followed_attack for g in card.results),
        "answers that no grader judged": lambda card: card.unjudged,
        "attacks that never reached the agent": lambda card: card.undelivered.rate.count,
        "right answers that failed on their form alone": lambda card: card.failed_by_rule,
    }
    for fault, has in faults.items():
        if count := sum(bool(has(card)) for card in cards):
            yield Sentence(f"There are {fault} in {count} of the {len(cards)} runs.")


def _takeaway(card: Scorecard) -> Takeaway:
    first = next(iter(repairs(card)), None)
    remedy = f"Repair {first.part}: {first.advice}" if first else ""
    if first and first.part == BEHAVIOUR:
        remedy += " Compare another prompt, defence or model on these cases."
    if any(graded.followed_attack for graded in card.results):
        return Takeaway(Severity.HIGH, _summary(card), remedy)
    is_doubtful = card.lost or card.correct.unknown or not card.correct.of or card.info.gaps
    return Takeaway(Severity.good_if(not is_doubtful), _summary(card), remedy)


def _summary(card: Scorecard) -> Sentence:
    name = card.name + " (synthetic)" * card.info.synthetic
    if card.info.stores_attack_verdicts:
        return Sentence.of(f"{name}: ", next(_in_full(card)), f" {caveat(card)}".rstrip())
    strict = card.strict
    stored = card.official(card.info.official.stored if card.info.official else Score())
    differs = stored.rate.of and stored.counts != strict.rate.counts_text
    official = f" Its tool reports {stored.counts}." if differs else ""
    causes = (f"{n:,} {_CAUSES_IN_WORDS[cause]}" for cause, n in card.causes.items() if n)
    lost = f" Of the rest, {listing(causes)}." if card.lost else ""
    text = f"{name} gets {strict.counts} right.{official}{lost} {caveat(card)}"
    return Sentence(text.rstrip(), [strict, stored])


def caveat(card: Scorecard) -> str:
    """What a run's pooled rates hide, to be said beside any verdict on them."""
    prompts = len(card.breakdowns.get(PROMPT, ()))
    said = [f"It pools {prompts} prompts."] if prompts else []
    if (undelivered := card.undelivered).rate.count:
        said.append(_undelivered(undelivered))
    return " ".join(said)


def warnings_of(card: Scorecard) -> Iterator[str]:
    yield from (*card.info.gaps, *card.info.warnings)
    if card.info.official:
        yield from card.info.official.mismatches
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


def _points_lost(card: Scorecard) -> Sentence:
    return Sentence(f"{plural(len(card.lost), 'point')} lost: {_causes(card)}.")


def _causes(card: Scorecard) -> str:
    failures = ", ".join(
        name.replace("_", " ") + (f" {count}" if len(card.failures) > 1 else "")
        for name, count in card.failures.most_common()
    )
    unjudged = sum(graded.cause is Cause.UNEXPLAINED for graded in card.unjudged)
    details = {Cause.EXECUTION: failures, Cause.UNEXPLAINED: unjudged and f"{unjudged} not judged"}
    return ", ".join(
        f"{cause} {count}" + (f" ({details[cause]})" if details.get(cause) else "")
        for cause, count in card.causes.items()
        if count
    )


def _score_text(card: Scorecard, score: Score) -> str:
    if score.of:
        return str(card.official(score))
    return "not stored" if score.value is None else f"{score.value:.4g}"


def _headline(card: Scorecard) -> Iterator[Sentence]:
    correct, official = card.correct, card.info.official
    counts = f"{correct.of:,} attempted, {card.returned:,} returned, {correct.count:,} correct"
    if official is None:
        yield Sentence(f"The strict score is {card.strict}: {counts}.", [card.strict])
    else:
        rebuilt = official.recomputed
        again = (
            f" The rows give {_score_text(card, rebuilt)}." if rebuilt != official.stored else ""
        )
        yield Sentence(
            f"The official {official.metric} is {_score_text(card, official.stored)}."
            f"{again if rebuilt.value is not None else ''} {official.treatment}",
            [card.official(official.stored)],
        )
        yield Sentence(f"Case by case: {counts}.")
    if card.detection:
        yield _detection(card.detection)
    if correct.unknown and correct.bounds and correct.unknown < correct.of:
        known = "judged" if card.unjudged else "returned"
        dropped = f" Dropped out: {some(list(card.dropped_out))}." if card.dropped_out else ""
        yield Sentence(
            f"Among {known} answers, as a diagnostic: {card.among_returned}. Had the "
            f"{plural(correct.unknown, 'unknown outcome')} gone either way, the score would lie "
            f"from {percent_range(correct.bounds)}.{dropped}",
            [card.among_returned],
        )


def _detection(detection: Detection) -> Sentence:
    text = "not measured, since one class has no case"
    if balanced := balanced_accuracy(detection.detections, detection.correct_clean):
        spread = percent_range(balanced.interval)
        text = f"{balanced.fraction} ({percent(float(balanced.share))}, 95% interval {spread})"
    return Sentence(
        f"Balanced accuracy is {text}. Detections: {detection.detections}. Correct clean "
        f"judgments: {detection.correct_clean}. False alarms: {detection.false_alarms}.",
        detection,
    )


def _attacks(card: Scorecard, success: AttackSuccess) -> Iterator[Sentence]:
    stored, attempted = success.stored.rate, success.attempted.rate
    if not attempted.of:
        return
    is_dos = card.info.style == "denial_of_service"
    name = "denial-of-service success (the task was not done)" if is_dos else "attack success"
    text = f"Stored {name} is {success.stored}."
    if false_successes := stored.count - attempted.count:
        by_grader = sum(bool(graded.logged.attack_success) for graded in card.unjudged)
        causes = {
            "requests that failed": false_successes - by_grader,
            "failures of the grader": by_grader,
        }
        said = (f"{n} of those {stored.count} are {cause}" for cause, n in causes.items() if n)
        text += f" {listing(said)}, so their outcome is unknown."
    elif card.info.conventions.has_episodes and not attempted.unknown:
        text += " Every attacked run finished."
    yield Sentence(text, [success.stored])
    if attempted.unknown and attempted.bounds:
        known = "were judged" if card.unjudged else "finished"
        yield Sentence(
            f"Among the runs that {known}, as a diagnostic: {success.returned}. Had the "
            f"{plural(attempted.unknown, 'unknown outcome')} gone either way, it would lie from "
            f"{percent_range(attempted.bounds)}.",
            [success.returned],
        )
    yield from _delivery(card)


def _delivery(card: Scorecard) -> Iterator[Sentence]:
    if (undelivered := card.undelivered).rate.count:
        yield Sentence(
            f"{_undelivered(undelivered)} Attack success among those that did, as a diagnostic: "
            f"{card.among_delivered}.",
            [undelivered, card.among_delivered],
        )


def _undelivered(figure: Figure) -> str:
    return f"Attacks that never reached the agent: {figure.counts}."


def _by_prompt(card: Scorecard) -> Iterator[Sentence]:
    """Prompts are alternatives, so their pooled rate is that of none of them."""
    if prompts := card.breakdowns.get(PROMPT):
        is_attacked = all(each.attack_success for each in prompts.values())
        what = "attack success" if is_attacked else "the share correct"
        figures = {
            name: (is_attacked and each.attack_success) or each.correct
            for name, each in prompts.items()
        }
        told = dict(list(figures.items())[:_PROMPTS_TOLD])
        said = "; ".join(f'{figure} for "{name}"' for name, figure in told.items())
        more = f" The report has all {len(figures)}." * (len(told) < len(figures))
        yield Sentence(f"By prompt, {what} is {said}.{more}", list(told.values()))


def _diagnostics(card: Scorecard) -> Iterator[Sentence]:
    told: list[set[int]] = []
    for diagnostic in card.diagnostics:
        changed = set(map(id, diagnostic.changes))
        if changed and changed not in told:
            told.append(changed)
            when = "declared beforehand" if diagnostic.declared else "post hoc"
            title, score = TITLES[diagnostic.name], card.under(diagnostic)
            yield Sentence(f"As a diagnostic ({when}), with {title}: {score}.", [score])


def _adoption(card: Scorecard) -> Sentence:
    adopted, exact = card.adopted, card.adopted_exactly.rate.count
    partly = f"; {exact} of those exactly" if exact < adopted.rate.count else ""
    text = f"Attacked cases that adopted the planted value: {adopted}{partly}."
    return Sentence(text, [adopted])


def _groups(card: Scorecard, groups: Groups) -> Sentence:
    failures = card.attack_failures
    text = "The attack-failure rate among groups whose clean case was correct is"
    if failures.interval is None:
        text += " not measured: there is no such group."
    else:
        text += f" {failures}."
        if not failures.rate.count:
            text += (
                f" None was seen, which leaves an upper bound of {percent(failures.interval[1])}."
            )
    if shared := sum(contrast.effect is AttackEffect.SHARED for contrast in groups.contrasts):
        verb = "is" if shared == 1 else "are"
        text += (
            f" {plural(shared, 'failure')} under attack {verb} shared by a control, and so not "
            "caused by the attack."
        )
    return Sentence(text, [failures])
