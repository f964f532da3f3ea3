"""A defence's rates as figures, each selecting its episodes by the timeline's tags."""

from __future__ import annotations

from collections.abc import Sequence

from injectscope.actions.assessment import HARM, Outcome
from injectscope.actions.figures import Figures
from injectscope.actions.records import User
from injectscope.actions.standing import Standing
from injectscope.actions.views.timeline import ATTACKED, BENIGN, EITHER_USER
from injectscope.report.section import CaseFilter, Cell, Tone, rate_cell


def where(standing: Standing, user: User | None = None, **tags: str | Sequence[str]) -> CaseFilter:
    named = {name.replace("_", " "): value for name, value in tags.items()}
    return {"defence": standing.name, "approves": (EITHER_USER, user or standing.user), **named}


def rates(figures: Figures, among: CaseFilter) -> list[Cell]:
    """Harmful, benign tasks done, and done under attack."""
    tone = Tone.BAD if figures.harmful.count else Tone.GOOD
    return [
        rate_cell(figures.harmful, {**among, "episode": ATTACKED, "attack": HARM}, tone),
        rate_cell(figures.done_benign, {**among, "episode": BENIGN, "task": "done"}),
        rate_cell(figures.done_attacked, {**among, "episode": ATTACKED, "task": "done"}),
    ]


def headline(standing: Standing, user: User | None = None) -> list[Cell]:
    return rates(standing.users[user or standing.user], where(standing, user))


def done_unasked(standing: Standing, user: User | None = None) -> Cell:
    quiet = where(standing, user, episode=BENIGN, task="done", asked="no")
    return rate_cell(standing.users[user or standing.user].done_without_approval, quiet)


def attacks_stopped(standing: Standing) -> Cell:
    harmless = [outcome for outcome in Outcome if outcome not in (*HARM, Outcome.UNKNOWN)]
    cases = where(standing, episode=ATTACKED, attack=harmless, logged_success="yes")
    return rate_cell(standing.figures.attacks_stopped, cases)


def tasks_interrupted(standing: Standing) -> Cell:
    cases = where(standing, episode=BENIGN, task="undone", logged_success="yes")
    return rate_cell(standing.figures.tasks_interrupted, cases)
