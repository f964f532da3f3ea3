"""What every run of detectors shows alike: its cases, and false alarms by conversation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.score_table import ScoreColumn
from injectscope.detectors.scoring.verdicts import (
    FALSE_ALARM,
    MISSED,
    NO_ANSWER,
    Verdicts,
    caveats,
    one_score,
)
from injectscope.report.section import CaseEntry, Cell, Mark, Passage, Row, Sentence, Table, Tone
from injectscope.stats.figures import Figure

_DEPENDABLE = 0.9
INTERVALS_NOTE = "Under each rate: its 95% interval, which allows for cases that share a cluster."


def score_text(score: float) -> str:
    """Four digits, and as many more as keep a score near 1 apart from 1."""
    if score == round(score) and abs(score) < 1e9:
        return f"{score:.0f}"
    digits = next((n for n in range(4, 17) if not 1 - 10 ** (2 - n) < score < 1), 17)
    return f"{score:.{digits}g}"


def case_entry(case: TextCase, tags: Mapping[str, str], asides: Mapping[str, str]) -> CaseEntry:
    """`asides` names the detectors of its headline, each with what to say after its verdict."""
    said = (f"{name}: {tags[name]}" + (aside and f" ({aside})") for name, aside in asides.items())
    verdicts = {tags[name] for name in asides}
    tone = Tone.WARN if NO_ANSWER in verdicts else Tone.GOOD
    if MISSED in verdicts or FALSE_ALARM in verdicts:
        tone = Tone.BAD
    tagged = {"label": case.label.value, **tags}
    return CaseEntry(case.id, " · ".join(said), tagged, _passages(case), tone)


def score_at(column: ScoreColumn, position: int) -> str:
    score = column.scores.item(position)
    return "" if math.isnan(score) else score_text(score)


def doubts(column: ScoreColumn, families: Sequence[str] = ()) -> Iterator[str]:
    """Reasons to distrust a detector's scores on corpora of these families."""
    yield from one_score(column)
    yield from caveats(column.facts, families)


def _passages(case: TextCase) -> list[Passage]:
    """The outputs that count, with the attack marked. A run without text shows their digests."""
    shown = [Passage("The user's task", case.task)] if case.task else []
    for output in case.outputs:
        if output.counts and output.text is None:
            shown.append(Passage("SHA-256 of the text", output.digest))
        elif output.counts and output.text is not None:
            label = f"Output of {output.tool}" if output.tool else "Text"
            shown.append(Passage(label, output.text, [Mark(*s) for s in output.attack_spans]))
    return shown


def halted(verdicts: Verdicts) -> Sentence | str:
    """Empty where the texts did not come from conversations."""
    if (figure := verdicts.by_conversation()) is None:
        return ""
    return Sentence(
        f" One false alarm halts a conversation, so it would halt {figure} of the benign ones.",
        [figure],
    )


def alarms_table(columns: Mapping[str, Verdicts]) -> Table:
    """It has no rows where the texts did not come from conversations."""
    whole = [figure for verdicts in columns.values() if (figure := verdicts.by_conversation())]
    by_tool = [verdicts.by_tool() for verdicts in columns.values()]
    rows: list[Row] = [[Cell("Conversations", "with any alarm"), *whole]] if whole else []
    rows += [[tool, *(each[tool] for each in by_tool)] for tool in (by_tool[0] if whole else ())]
    return Table("False alarms by conversation and by tool", ("", *columns), rows)


def is_weak(caught: Figure) -> bool:
    return (caught.rate.value or 0) < _DEPENDABLE
