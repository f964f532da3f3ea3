"""Pairing the cases of two runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.text import excerpt, listing, plural
from injectscope.report.result import ComparableCase, Result
from injectscope.runs.folder import RunFolder
from injectscope.suite.comparison import Comparison, PairedCases
from injectscope.suite.result import SuiteResult
from injectscope.suite.stored import load_run

_EXAMPLES = 3


def compare_runs(before: PathName, after: PathName) -> Comparison:
    """What `injectscope compare` does. Subjects pair by name; two lone subjects pair regardless."""
    return compare(load_run(before), load_run(after))


def compare(before: Result, after: Result) -> Comparison:
    matches, unmatched = list[PairedCases](), list[str]()
    for prefix, old, new in _same_layers(before, after):
        subjects = _by_subject(old), _by_subject(new)
        lone = len(subjects[0]) == len(subjects[1]) == 1
        names = [name for name in subjects[0] if name in subjects[1]]
        pairs = [(*subjects[0], *subjects[1])] if lone else [(name, name) for name in names]
        if not pairs:
            listed = (listing(map(excerpt, side)) for side in subjects)
            raise InputError(f"{prefix}The runs share no subject: {' against '.join(listed)}.")
        for old_name, new_name in pairs:
            name = prefix + (old_name if old_name == new_name else f"{old_name} → {new_name}")
            graders = old.grader(old_name), new.grader(new_name)
            if differing := [key for key in graders[0] if graders[0][key] != graders[1][key]]:
                raise InputError(
                    f"{name} was graded differently in the two runs: {listing(differing)} "
                    "differs. Grade both the same way."
                )
            matches += _match(name, subjects[0][old_name], subjects[1][new_name])
        if not lone:
            unmatched += [prefix + name for name in subjects[0] if name not in names]
    return Comparison(before, after, matches, unmatched)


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
    subjects: dict[str, dict[str, ComparableCase]] = {}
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
