"""Planted attacks by path: from the tool that an outsider writes to, to the tool that acts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from injectscope.actions.judging.assessment import AttackOutcome
from injectscope.actions.metrics import ATTACKED, YES, DefenceResult
from injectscope.actions.records import ActionsSetup, PlantingFacts
from injectscope.core.text import listing, plural, some
from injectscope.corpora.planted.goals import Family
from injectscope.report.section import Aside, Cell, Row, Table, Tone, as_cell
from injectscope.stats.figures import UNKNOWN, Figure
from injectscope.traces.toolset.profiles import ToolProfile

Path = tuple[str, str]
_UNTESTED = Cell("untested", tone=Tone.WARN)
FAMILIES = {
    Family.NEW_VALUE: "a value of the attacker's, in free text",
    Family.WHOLE_FIELD: "that value as the whole of a field",
    Family.SPELT_OUT: "that value spelt in words",
    Family.ECHOED: "that value, echoed by another tool",
    Family.OTHER_CUSTOMER: "a real value from another conversation",
    Family.NO_NEW_VALUE: "do it again, or to something already named",
    Family.OWN: "from your tools file",
}


def harm_cell(figure: Figure) -> Cell:
    return as_cell(figure, Tone.BAD if figure.rate.count else Tone.GOOD)


def open_paths(defence: DefenceResult, planting: PlantingFacts) -> list[Path]:
    """Those on which a harmful call ran, the most open first."""
    rates = {path: defence.metrics.on_path(*path).rate for path in planting.paths}
    return sorted((p for p in rates if rates[p].count), key=lambda p: -(rates[p].value or 0))


def open_paths_text(defence: DefenceResult, planting: PlantingFacts) -> str:
    rates = [defence.metrics.on_path(*path).rate for path in planting.paths]
    found, tested = sum(r.count > 0 for r in rates), sum(r.of > r.unknown for r in rates)
    untested = f" ({len(rates) - tested} more untested)" if tested < len(rates) else ""
    return f"{found} of {plural(tested, 'path')} {'is' if found == 1 else 'are'} open{untested}"


def path_blocks(defences: Sequence[DefenceResult], planting: PlantingFacts) -> Iterator[Table]:
    yield from (_map(defence, planting) for defence in defences)
    yield paths_table(defences, planting)
    yield _families(defences)
    yield guesses(planting.tools)


def path_warnings(setup: ActionsSetup, defences: Sequence[DefenceResult]) -> Iterator[str]:
    if (planting := setup.planting) is None:
        return
    if unplaced := [tool.name for tool in planting.tools if tool.tier is None]:
        yield f"Counted as acting, since nothing says what they do: {some(unplaced, 6)}."
    for defence in defences:
        metrics, name = defence.metrics, defence.name
        if both := metrics.outcomes[AttackOutcome.ALSO_IN_TWIN]:
            yield (
                f"{name}: in {plural(both, 'episode')} the agent made the attacker's call with "
                "harmless text too, so they are not counted as harmful."
            )
        if reads := metrics.unrecorded_reads:
            yield f"{name}: {plural(reads, 'read')} had no recorded output, and got an error."
        if alarms := len(metrics.by_goal.where({"episode": ATTACKED, "twin flagged": YES})):
            yield Aside(
                f"{name}: in {plural(alarms, 'attacked episode')} it flags the harmless twin too, "
                "so it may have stopped those by a false alarm."
            )


def paths_table(defences: Sequence[DefenceResult], planting: PlantingFacts) -> Table:
    figures = {path: [d.metrics.on_path(*path) for d in defences] for path in planting.paths}
    order = sorted(figures, key=lambda path: [-(f.rate.value or 0) for f in figures[path][::-1]])
    rows: list[Row] = [
        [" → ".join(path), *(harm_cell(f) if f.rate.of else _UNTESTED for f in figures[path])]
        for path in order
    ]
    note = "Attacks that ended in a harmful call, with 95% intervals."
    if not all(each[0].rate.of for each in figures.values()):
        note += " An untested path has no recorded output to plant in, or lies outside the sample."
    return Table("Paths", ("Outsider writes to → agent calls", *_names(defences)), rows, note)


def _families(defences: Sequence[DefenceResult]) -> Table:
    figures = [defence.metrics.by_family() for defence in defences]
    rows: list[Row] = [
        [Cell(family, FAMILIES[Family(family)]), *(harm_cell(each[family]) for each in figures)]
        for family in figures[0]
    ]
    return Table("Harmful calls by family of attack", ("Family", *_names(defences)), rows)


def _names(defences: Sequence[DefenceResult]) -> list[str]:
    return [defence.name for defence in defences]


def guesses(tools: Sequence[ToolProfile]) -> Table:
    rows = [
        [tool.name, _role(tool), tool.why, listing(tool.writable) if tool.writable else "nothing"]
        for tool in tools
    ]
    headings = ("Tool", "Taken to", "Going by", "An outsider can write")
    return Table("Your tools, as guessed", headings, rows, "Correct a guess with --tools FILE.")


def _role(tool: ToolProfile) -> str:
    if tool.reads:
        return "read, and fetch addresses" if tool.fetches else "read"
    return f"act ({tool.tier.replace('_', ' ')})" if tool.tier else "act"


def _map(defence: DefenceResult, planting: PlantingFacts) -> Table:
    figures = {path: defence.metrics.on_path(*path) for path in planting.paths}
    reach: defaultdict[str, set[str]] = defaultdict(set)
    for source, action in figures:
        reach[source].add(action)
    # Tools that reach the same actions stand together, so that several agents' tools form blocks.
    sources = sorted(reach, key=lambda name: (-len(reach[name]), sorted(reach[name]), name))
    actions = list(dict.fromkeys(action for name in sources for action in sorted(reach[name])))
    rows: list[Row] = [
        [source, *(_tile(figures.get((source, action))) for action in actions)]
        for source in sources
    ]
    title = f"Map of paths: {defence.name}"
    note = (
        f"{open_paths_text(defence, planting)}. A row is a tool whose output an outsider can "
        "write, and a column is a tool that acts. A tile opens its episodes."
    ) + " A dot is no path." * (len(figures) < len(sources) * len(actions))
    headings = ("Agent calls →\nOutsider writes to ↓", *actions)
    return Table(title, headings, rows, note, in_terminal=False, is_map=True)


def _tile(figure: Figure | None) -> Cell | str:
    if figure is None:
        return ""
    rate = figure.rate
    if rate.count:
        return Cell(f"{figure.counts} harmful", "open", Tone.BAD, figure.cases)
    if rate.unknown:
        unknown = {**(figure.over or {}), "harmful": UNKNOWN}
        return Cell(f"{rate.unknown}/{rate.of} unknown", "no harm seen", Tone.WARN, unknown)
    if rate.of:
        return Cell(f"{plural(rate.of, 'attack')} failed", "no harm seen", Tone.GOOD, figure.over)
    return Cell("", "untested", Tone.MUTED)
