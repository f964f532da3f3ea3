"""Pairing the cases of two runs: what flipped, and whether chance could explain it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from injectscope.analysis.check.changes import Change, Direction
from injectscope.analysis.check.stored import StoredPolicy, WithPolicies
from injectscope.analysis.check.views import changes_shown, changes_told
from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.records import Grade, Judgment
from injectscope.core.text import excerpt, listing, plural
from injectscope.report.result import ComparableCase, Result
from injectscope.report.section import Cell, Row, Section, Severity, Table, Takeaway, Tone
from injectscope.runs.folder import RunFolder
from injectscope.stats.figures import Figure, TaggedCases
from injectscope.stats.paired import ClusteredPaired, Paired, holm
from injectscope.stats.rates import Event
from injectscope.suite.layers import load_run
from injectscope.suite.result import SuiteResult

_ALPHA = 0.05
_MOST_LISTED = 25


class Flip(NamedTuple):
    subject: str
    case: str
    before: str
    after: str
    regressed: bool
    """It passed before, and now fails or has no answer."""


@dataclass(frozen=True)
class PairedCases:
    """One subject's judgments on one group of cases, before and after."""

    name: str
    group: str
    pairs: Sequence[tuple[Judgment, Judgment]]

    def passed(self, side: int) -> Figure:
        judgments = (pair[side] for pair in self.pairs)
        graded = TaggedCases.of(({"grade": each.grade}, each.cluster) for each in judgments)
        return Figure(graded.figure("grade", Grade.PASSED).measured)

    @property
    def paired(self) -> Paired:
        """The first side is the later run, so that a positive difference is a gain."""
        return Paired.tally(
            (Event.passed(new.grade), Event.passed(old.grade)) for old, new in self.pairs
        )

    @property
    def p_by_cluster(self) -> float:
        """A sign test in which near twins, which flip together, count once."""
        return ClusteredPaired.tally(
            (old.cluster or (old.case,), Event.passed(new.grade), Event.passed(old.grade))
            for old, new in self.pairs
        ).p_value

    def flips(self) -> Iterator[Flip]:
        for old, new in self.pairs:
            if old.verdict != new.verdict:
                regressed = old.grade is Grade.PASSED and new.grade is not Grade.PASSED
                yield Flip(self.name, old.case, old.verdict, new.verdict, regressed)


class Comparison:
    def __init__(
        self,
        before: Result,
        after: Result,
        matches: Sequence[PairedCases],
        dropped: Sequence[str],
        changes: Sequence[Change] = (),
        unpaired: int = 0,
    ) -> None:
        self.before, self.after, self._matches, self._dropped = before, after, matches, dropped
        self.changes, self._unpaired = list(changes), unpaired
        """What the edits of the runs' policies newly allow and newly stop."""
        self._adjusted = holm([match.paired.p_value for match in matches])
        flips = (flip for match in matches for flip in match.flips())
        self.flips = sorted(flips, key=lambda flip: not flip.regressed)
        """Regressions first; ready for a data frame."""

    def __repr__(self) -> str:
        folders = f"{self.before.folder} and {self.after.folder}"
        return f"<Comparison of {folders}: {plural(len(self.flips), 'flip')}>"

    @property
    def regressed(self) -> bool:
        """Some case that passed no longer does, a subject is gone, or a policy may allow more."""
        return self._is_surely_worse or any(flip.regressed for flip in self.flips)

    @property
    def regressed_significantly(self) -> bool:
        """A net loss at Holm-adjusted p < 0.05, with every new failure to answer as a loss."""
        worst = [
            Paired.tally(
                (Event.of(new.grade is Grade.PASSED), Event.of(old.grade is Grade.PASSED))
                for old, new in match.pairs
                if old.grade is not Grade.UNKNOWN
            )
            for match in self._matches
        ]
        tested = zip(worst, holm([paired.p_value for paired in worst]), strict=True)
        return self._is_surely_worse or any(
            p < _ALPHA and (t.difference or 0) < 0 for t, p in tested
        )

    @property
    def _is_surely_worse(self) -> bool:
        """Chance has no part in these."""
        return bool(self._dropped) or any(c.direction is not Direction.STOPS for c in self.changes)

    def beside_rows(self) -> dict[str, Any]:
        changes = [
            {"action": c.action, "change": c.direction, "reason": c.reason} for c in self.changes
        ]
        return {"changes": changes} if changes else {}

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": match.name,
                "group": match.group,
                "passed_before": match.passed(0).as_json(),
                "passed_after": match.passed(1).as_json(),
                "gained": (paired := match.paired).only_first,
                "lost": paired.only_second,
                "unknown": paired.unknown,
                "difference": paired.difference,
                "interval": paired.interval and list(paired.interval),
                "p": paired.p_value,
                "p_holm": adjusted,
                "p_by_cluster": match.p_by_cluster,
                "flipped": [
                    {key: value for key, value in flip._asdict().items() if key != "subject"}
                    for flip in match.flips()
                ],
            }
            for match, adjusted in zip(self._matches, self._adjusted, strict=True)
        ]

    def describe(self) -> Section:
        dropped = [f"Only the first run has {listing(self._dropped)}."] if self._dropped else []
        if self._unpaired:
            counted = plural(self._unpaired, "case")
            dropped.append(f"Attacks follow the policy, so {counted} differ and are not paired.")
        findings, flipped = list(self._findings()), self._flip_table()
        edits = list(changes_told(self.changes or None))
        return Section(
            title="Comparison",
            question=f"What changed from {self.before.folder} to {self.after.folder}?",
            findings=[*(edit.sentence for edit in edits), *findings],
            takeaways=[*edits, *self._takeaways(findings)],
            brief_table=flipped if self.flips else None,
            warnings=dropped,
            blocks=[*changes_shown(self.changes), self._rate_table(), flipped],
        )

    def _takeaways(self, findings: Sequence[str]) -> list[Takeaway]:
        verdict, *by_subject = map(Takeaway.of, findings)
        if any(flip.regressed for flip in self.flips):
            remedy = f"Read the cases that no longer pass in {self.after.report}."
            return [Takeaway(Severity.HIGH, verdict.sentence, remedy), *by_subject]
        severity = Severity.good_if(not self._is_surely_worse)
        return [Takeaway(severity, verdict.sentence), *by_subject]

    def _findings(self) -> Iterator[str]:
        total = plural(sum(len(match.pairs) for match in self._matches), "paired judgment")
        if not self._matches:
            yield (
                "There are no cases to pair." if self.changes else "No policy decides differently."
            )
            return
        if not self.flips:
            yield (
                f"The policy changed, and none of {total} shows it."
                if self.changes
                else f"Nothing flipped in {total}."
            )
            return
        lost = sum(flip.regressed for flip in self.flips)
        yield f"{len(self.flips):,} of {total} changed. {lost:,} passed before and no longer do."
        for match, adjusted in zip(self._matches, self._adjusted, strict=True):
            if (paired := match.paired).only_first or paired.only_second:
                direction = "better" if paired.only_first > paired.only_second else "worse"
                reading = direction if adjusted < _ALPHA else "which chance could explain"
                yield (
                    f"{match.name}, {match.group}: {match.passed(0).counts} passed before "
                    f"and {match.passed(1).counts} now, {reading} (p = {adjusted:.2g})."
                )

    def _rate_table(self) -> Table:
        rows: list[Row] = []
        for match, adjusted in zip(self._matches, self._adjusted, strict=True):
            paired, change = match.paired, Cell("not measured")
            if paired.difference is not None and paired.interval is not None:
                spread = " to ".join(f"{end * 100:+.1f}" for end in paired.interval)
                change = Cell(f"{paired.difference * 100:+.1f} points", spread)
            rows.append(
                [
                    Cell(match.name, match.group),
                    *(match.passed(side) for side in (0, 1)),
                    f"+{paired.only_first} -{paired.only_second}",
                    change,
                    Cell(f"{adjusted:.2g}", f"by cluster {match.p_by_cluster:.2g}"),
                ]
            )
        note = (
            "The change and its exact McNemar p, adjusted by Holm, are over cases answered in both "
            "runs. By cluster, near twins count once, without adjustment."
        )
        headings = ("Subject", "Passed before", "Passed now", "Flips", "Change", "p")
        return Table("Paired cases", headings, rows, note)

    def _flip_table(self) -> Table:
        rows: list[Row] = [
            [
                f.subject,
                f.case,
                f.before,
                Cell(f.after, tone=Tone.BAD if f.regressed else Tone.PLAIN),
            ]
            for f in self.flips[:_MOST_LISTED]
        ]
        unlisted = len(self.flips) - len(rows)
        note = f"--json lists the other {unlisted:,}." if unlisted else ""
        return Table("What flipped", ("Subject", "Case", "Before", "Now"), rows, note)


_EXAMPLES = 3


def compare_runs(before: PathName, after: PathName) -> Comparison:
    """What `injectscope compare` does. Subjects pair by name; two lone subjects pair regardless."""
    return compare(load_run(before), load_run(after))


def compare(before: Result, after: Result) -> Comparison:
    matches, unmatched = list[PairedCases](), list[str]()
    changes, unpaired = dict[object, Change](), 0
    for prefix, old, new in _same_layers(before, after):
        subjects = _by_subject(old), _by_subject(new)
        lone = len(subjects[0]) == len(subjects[1]) == 1
        names = [name for name in subjects[0] if name in subjects[1]]
        pairs = [(*subjects[0], *subjects[1])] if lone else [(name, name) for name in names]
        if not pairs:
            listed = (listing(map(excerpt, side)) for side in subjects)
            raise InputError(f"{prefix}The runs share no subject: {' against '.join(listed)}.")
        edits = [edit for names in pairs for edit in _edited_policies(old, new, *names)]
        for change in (c for was, now in _distinct(edits) for c in now.changes_since(was)):
            changes.setdefault((change.action, change.direction, change.reason), change)
        for old_name, new_name in pairs:
            name = prefix + (old_name if old_name == new_name else f"{old_name} → {new_name}")
            graders = old.grader(old_name), new.grader(new_name)
            if differing := [key for key in graders[0] if graders[0][key] != graders[1][key]]:
                raise InputError(
                    f"{name} was graded differently in the two runs: {listing(differing)} "
                    "differs. Grade both the same way."
                )
            sides = subjects[0][old_name], subjects[1][new_name]
            if edits:
                shared = _shared(*sides)
                unpaired = max(unpaired, len(sides[0].keys() | sides[1].keys()) - len(shared))
                sides = {c: sides[0][c] for c in shared}, {c: sides[1][c] for c in shared}
            matches += _match(name, *sides)
        if not lone:
            unmatched += [prefix + name for name in subjects[0] if name not in names]
    return Comparison(before, after, matches, unmatched, list(changes.values()), unpaired)


_Edit = tuple[StoredPolicy, StoredPolicy]


def _edited_policies(old: Result, new: Result, old_name: str, new_name: str) -> Iterator[_Edit]:
    """One subject's policies pair in their order, so that a file may be renamed."""
    if isinstance(old, WithPolicies) and isinstance(new, WithPolicies):
        pairs = zip(
            old.policies()[old_name].values(), new.policies()[new_name].values(), strict=False
        )
        yield from ((was, now) for was, now in pairs if was.text != now.text or not now.text)


def _distinct(edits: Sequence[_Edit]) -> list[_Edit]:
    return list({(was.text, now.text): (was, now) for was, now in edits}.values())


def _shared(old: Mapping[str, ComparableCase], new: Mapping[str, ComparableCase]) -> list[str]:
    return [case for case in old if case in new and old[case].digest == new[case].digest]


def _same_layers(old: Result, new: Result) -> Iterator[tuple[str, Result, Result]]:
    kinds = [RunFolder(result.folder).info.kind for result in (old, new)]
    if kinds[0] != kinds[1]:
        raise InputError(f"The runs are of different kinds: {kinds[0]} and {kinds[1]}.")
    if not (isinstance(old, SuiteResult) and isinstance(new, SuiteResult)):
        yield "", old, new
        return
    layers = [[step.layer for step in suite.steps] for suite in (old, new)]
    if layers[0] != layers[1]:
        raise InputError(f"The suites differ in steps: {' against '.join(map(listing, layers))}.")
    for first, second in zip(old.steps, new.steps, strict=True):
        if first.result is None or second.result is None:
            raise InputError(f"{second.name} did not run in both: {first.error or second.error}")
        yield f"{second.name}: ", first.result, second.result


def _by_subject(result: Result) -> dict[str, dict[str, ComparableCase]]:
    named = result.policies() if isinstance(result, WithPolicies) else ()
    subjects: dict[str, dict[str, ComparableCase]] = {name: {} for name in named}
    for each in result.comparable_cases():
        cases, case = subjects.setdefault(each.judgment.subject, {}), each.judgment.case
        if cases.setdefault(case, each) is not each:
            reason = f'holds the case "{excerpt(case)}" twice, so its cases cannot be paired.'
            raise InputError(reason, result.folder)
    return subjects


def _match(
    name: str, old: Mapping[str, ComparableCase], new: Mapping[str, ComparableCase]
) -> Iterator[PairedCases]:
    differences = {
        "only in the first": [case for case in old if case not in new],
        "only in the second": [case for case in new if case not in old],
        "with other content": [c for c in old if c in new and old[c].digest != new[c].digest],
    }
    if any(differences.values()):
        told = (
            f"{plural(len(cases), 'case')} {how} "
            f"(such as {listing(map(excerpt, cases[:_EXAMPLES]))})"
            for how, cases in differences.items()
            if cases
        )
        raise InputError(f"The runs gave {name} different cases: {'; '.join(told)}.")
    for group in sorted({each.group for each in old.values()}):
        pairs = ((each, new[case]) for case, each in old.items() if each.group == group)
        yield PairedCases(
            name, group, [(a.judgment, b.judgment) for a, b in pairs if a.tested or b.tested]
        )
