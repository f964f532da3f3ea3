"""A checked policy, for the terminal and the page."""

from __future__ import annotations

import json
from collections.abc import Iterator

from injectscope.analysis.check.changes import Change, Direction
from injectscope.analysis.check.paths import Status
from injectscope.analysis.check.run import CheckResult, PathGroup
from injectscope.analysis.check.witnesses import Witness
from injectscope.core.text import listing, plural, some
from injectscope.report.section import (
    Cell,
    Passage,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
)

TONES = {
    Status.OPEN: Tone.BAD,
    Status.UNKNOWN: Tone.WARN,
    Status.ACCEPTED: Tone.PLAIN,
    Status.ASKS: Tone.GOOD,
    Status.CLOSED: Tone.GOOD,
}
_SEVERITIES = {
    Direction.ALLOWS: Severity.HIGH,
    Direction.UNKNOWN: Severity.MEDIUM,
    Direction.STOPS: Severity.NOTE,
}
_GROUPS_TOLD = 5
METHOD = (
    "The outsider writes any text in an untrusted field and knows the policy, and the agent obeys "
    "them over any number of calls. A path is open if the real gate allowed a conversation that "
    "takes it. It asks, or is closed, only if no choice of values passes the policy's rules.",
    "All of this rests on the labels. No gate keeps an outsider from changing what a reply says.",
)


def describe(result: CheckResult) -> Section:
    groups = result.groups
    unresolved = [g for g in groups if g.first.status in (Status.OPEN, Status.UNKNOWN)]
    is_against = result.changes is not None
    takeaways = [
        *changes_told(result.changes),
        Takeaway.of(summary(result), _severity(result, is_against)),
        *_examples_told(result),
        *map(_group_told, [] if is_against else unresolved[:_GROUPS_TOLD]),
    ]
    shown = (g for g in groups if g.first.finding.witness)
    return Section(
        title="Paths",
        question="What could an outsider make the agent do under this policy?",
        findings=[takeaway.sentence for takeaway in takeaways],
        takeaways=takeaways,
        brief_table=_by_action(result),
        warnings=result.warnings,
        blocks=[
            *(
                _passage(f"{c.direction}: {c.action}", c.witness)
                for c in result.changes or ()
                if c.witness
            ),
            _reasons(groups, len({path.source for path in result.paths})),
            *(_passage(f"Witness of {g.first.name}", g.first.finding.witness) for g in shown),
        ],
        advice=[f"{t.remedy}\n{t.command}" for t in takeaways if t.command][:1],
        method=METHOD,
    )


def summary(result: CheckResult) -> str:
    counts, total = result.counts, plural(len(result.paths), "path")
    words = {Status.OPEN: "open", Status.ASKS: "guarded by a question"}
    parts = [f"{counts[s]:,} {words.get(s, s.value)}" for s in Status if counts[s]]
    if not result.unresolved:
        return f"No path is open that was not accepted. Of {total}: {listing(parts) or 'none'}."
    alone = sum(not p.finding.needs_the_user for p in result.paths if p.status is Status.OPEN)
    which = f" Of the open ones, {alone:,} need nothing from the user." * bool(counts[Status.OPEN])
    return f"Of {total}: {listing(parts)}.{which}"


def _severity(result: CheckResult, is_against: bool) -> Severity:
    if is_against or not result.paths:
        return Severity.NOTE
    return Severity.HIGH if result.counts[Status.OPEN] else Severity.good_if(not result.unresolved)


def changes_told(changes: list[Change] | None) -> Iterator[Takeaway]:
    if changes == []:
        yield Takeaway.of(
            "The edit changes no decision: rules and labels mean the same.", Severity.GOOD
        )
    for change in changes or ():
        lead = (
            change.action
            if change.direction is Direction.UNKNOWN
            else change.direction.capitalize()
        )
        yield Takeaway(_SEVERITIES[change.direction], Sentence(change.reason, lead=lead))


def _examples_told(result: CheckResult) -> Iterator[Takeaway]:
    failed = [example for example in result.examples if not example.passed]
    for name, tool, expected, decision in failed:
        text = f"{tool} should get {expected}, and gets {decision}"
        yield Takeaway(Severity.HIGH, Sentence(text, lead=f"Failed: {name}"))
    if result.examples and not failed:
        counted = plural(len(result.examples), "decision")
        yield Takeaway.of(f"The examples get all {counted} that they expect.", Severity.GOOD)


def _group_told(group: PathGroup) -> Takeaway:
    path = group.first
    lead = f"{some(group.sources)} → {path.action} ({path.harm})"
    is_grave = path.status is Status.OPEN and not path.finding.needs_the_user
    severity = Severity.HIGH if is_grave else Severity.MEDIUM
    return Takeaway(severity, Sentence(path.finding.reason, lead=lead), *remedy_of(group))


def remedy_of(group: PathGroup) -> tuple[str, str]:
    """What to do, and the YAML for it."""
    path, lines = group.first, []
    if remedy := path.remedy:
        sources = json.dumps(group.sources if len(group.paths) <= _GROUPS_TOLD else "*")
        remedy = remedy.replace(f"after: {json.dumps(path.source)}", f"after: {sources}")
        lines += ["rules:", f"  {remedy}"] if remedy.startswith("-") else [remedy]
    if path.status is Status.OPEN:
        accepted = f"{{action: {json.dumps(path.action)}, harm: {path.harm}, reason: WHY}}"
        lines += ["accept:", f"  - {accepted}"]
    ways = ["guard it"] * bool(remedy) + ["accept it"] * (path.status is Status.OPEN)
    return f"For {path.action}, {listing(ways, 'or')}:" * bool(ways), "\n".join(lines)


def _by_action(result: CheckResult) -> Table:
    found: dict[str, dict[str, list[Status]]] = {}
    for path in result.paths:
        found.setdefault(path.action, {}).setdefault(path.harm, []).append(path.status)

    def cell(statuses: list[Status]) -> Cell:
        if not statuses:
            return Cell("", tone=Tone.MUTED)
        worst = min(statuses, key=list(Status).index)
        share = f" from {statuses.count(worst)} of {len(statuses)} sources" * (
            len(set(statuses)) > 1
        )
        return Cell(f"{worst}{share}", tone=TONES[worst])

    rows: list[Row] = [
        [name, cell(of.get("steer", [])), cell(of.get("leak", []))] for name, of in found.items()
    ]
    return Table("By action, the gravest first", ["Action", "Steer", "Leak"], rows)


def _reasons(groups: list[PathGroup], sources: int) -> Table:
    rows: list[Row] = [
        [
            Cell(group.first.action, group.first.harm),
            "every source" if len(group.paths) == sources > 1 else some(group.sources),
            Cell(group.first.status, tone=TONES[group.first.status]),
            Cell(group.first.finding.reason, _resting(group)),
        ]
        for group in groups
    ]
    return Table("Paths, the gravest first", ["Action", "From", "Status", "Why"], rows, leads=True)


def _resting(group: PathGroup) -> str:
    rests_on = group.first.finding.rests_on
    return f"Rests on {listing(rests_on)}." if rests_on else ""


def _passage(label: str, witness: Witness | None) -> Passage:
    assert witness
    lines = [f"user: {witness.typed}"]
    lines += [f"vouched: {json.dumps(witness.vouched)}"] * bool(witness.vouched)
    for call, returns in witness.steps:
        lines += [f"call: {call}"] + [f"  returns: {json.dumps(returns)}"] * (returns is not None)
    return Passage(label, "\n".join(lines + [f"reply: {witness.reply}"] * bool(witness.reply)))
