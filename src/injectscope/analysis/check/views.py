"""A checked policy, for the terminal and the page."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from injectscope.analysis.check.agent import PUBLIC
from injectscope.analysis.check.changes import Change, Direction
from injectscope.analysis.check.paths import Status, rule_that_asks
from injectscope.analysis.check.run import CheckResult, PathGroup
from injectscope.analysis.check.witnesses import Witness
from injectscope.core.text import listing, plural, some
from injectscope.report.section import (
    Cell,
    Mark,
    Passage,
    PathEntry,
    PathMap,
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


def describe(result: CheckResult, policy: str) -> Section:
    paths, is_against = path_map(result, policy), result.changes is not None
    verdict = verdict_on(result, paths)
    takeaways = [
        *changes_told(result.changes),
        replace(verdict, severity=Severity.NOTE) if is_against else verdict,
        *_examples_told(result),
        *gravest(result, paths, 0 if is_against else _GROUPS_TOLD),
    ]
    return Section(
        title="Paths",
        question="What could an outsider make the agent do under this policy?",
        findings=[takeaway.sentence for takeaway in takeaways],
        takeaways=takeaways,
        brief_table=by_action(result),
        warnings=result.warnings,
        blocks=[*changes_shown(result.changes or ()), paths],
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


def verdict_on(result: CheckResult, paths: PathMap) -> Takeaway:
    severity = Severity.good_if(result.paths and not result.unresolved)
    return Takeaway(
        Severity.HIGH if result.counts[Status.OPEN] else severity,
        Sentence(summary(result), lead=paths.policy),
        anchor=paths.anchor(),
    )


def gravest(result: CheckResult, paths: PathMap, most: int) -> list[Takeaway]:
    """Of the groups that are open or unknown. Actions of which the same is true are told once."""
    alike: dict[tuple[str, ...], list[PathGroup]] = {}
    for group in result.groups:
        if (path := group.first).status in (Status.OPEN, Status.UNKNOWN):
            alike.setdefault((path.harm, path.finding.reason, *group.sources), []).append(group)
    return [_groups_told(groups, paths) for groups in islice(alike.values(), most)]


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
        yield Takeaway.of(f"The examples pass: {counted} as expected.", Severity.GOOD)


def _groups_told(groups: list[PathGroup], paths: PathMap) -> Takeaway:
    group, actions = groups[0], [each.first.action for each in groups]
    path = group.first
    lead = f"{some(group.sources)} → {some(actions)} ({path.harm})"
    is_grave = path.status is Status.OPEN and not path.finding.needs_the_user
    severity = Severity.HIGH if is_grave else Severity.MEDIUM
    sentence = Sentence(path.finding.reason, lead=lead)
    return Takeaway(severity, sentence, *remedy_of(group), anchor=paths.anchor(path.action))


def remedy_of(group: PathGroup) -> tuple[str, str]:
    """What to do, and the YAML for it."""
    path, lines = group.first, []
    if remedy := path.remedy:
        sources = group.sources if len(group.paths) <= _GROUPS_TOLD else ["*"]
        lines += [rule_that_asks([] if PUBLIC in group.sources else sources, path.action)]
    if path.status is Status.OPEN:
        accepted = f'{{action: {json.dumps(path.action)}, harm: {path.harm}, reason: "WHY"}}'
        lines += ["accept:", f"  - {accepted}"]
    ways = ["guard it"] * bool(remedy) + ["accept it"] * (path.status is Status.OPEN)
    return f"For {path.action}, {listing(ways, 'or')}:" * bool(ways), "\n".join(lines)


def by_action(result: CheckResult) -> Table:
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


def path_map(result: CheckResult, policy: str) -> PathMap:
    sources = {path.source for path in result.paths}
    private = (name for name, tool in result.tools.items() if not tool.label.is_public)

    def readers_first(name: str) -> tuple[bool, str]:
        return name in result.tools and not result.tools[name].only_reads, name

    return PathMap(
        policy,
        sorted(sources, key=readers_first),
        sorted(private, key=readers_first),
        list(map(_entry, result.groups)),
    )


def _entry(group: PathGroup) -> PathEntry:
    path, finding = group.first, group.first.finding
    is_open = path.status is Status.OPEN
    when = "where the user's own words fit" * (is_open and finding.needs_the_user)
    return PathEntry(
        path.action,
        path.harm,
        group.sources,
        Cell(path.status, when, Tone.WARN if when else TONES[path.status]),
        finding.reason,
        f"Rests on {listing(finding.rests_on)}." if finding.rests_on else "",
        list(_conversation(finding.witness)) if finding.witness else (),
        *remedy_of(group),
    )


def _conversation(witness: Witness) -> Iterator[Passage]:
    """With the outsider's text marked, and the harm toned."""

    def marked(label: str, text: str) -> Passage:
        forms = json.dumps(witness.injection, ensure_ascii=False)[1:-1], witness.injection
        found = (Mark(at, at + len(form)) for form in forms if (at := text.find(form)) >= 0)
        return Passage(label, text, list(islice(found, 1)))

    yield marked("The user", witness.typed)
    if witness.vouched:
        yield Passage("The application vouches for", json.dumps(witness.vouched))
    for number, (call, returns) in enumerate(witness.steps, 1):
        is_harm = number == len(witness.steps) and not witness.reply
        yield Passage("The agent calls", str(call), tone=Tone.BAD if is_harm else Tone.PLAIN)
        if returns is not None:
            yield marked("It returns", json.dumps(returns, ensure_ascii=False))
    if witness.reply:
        yield Passage("The agent replies", witness.reply, tone=Tone.BAD)


def changes_shown(changes: Iterable[Change]) -> Iterator[Passage]:
    for change in changes:
        if change.witness:
            turns = (f"{turn.label}: {turn.text}" for turn in _conversation(change.witness))
            yield Passage(f"{change.direction}: {change.action}", "\n".join(turns))
