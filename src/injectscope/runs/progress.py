"""Progress bars with time left, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from injectscope.core.text import excerpt, printable

_LOG_EVERY_SECONDS = 15


class Advance(Protocol):
    def __call__(self, steps: int, /, work: float | None = None) -> None:
        """`work` is how many average steps these were worth, where steps differ in cost."""


def notice(message: str) -> None:
    """Tell the user something while work goes on, apart from the results."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield a function that advances the bar. Without a terminal, a line is logged now and then."""
    console, label = Console(stderr=True), printable(excerpt(label, 40))
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[steps]}/{task.total}"),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=600,  # Cases finish in bursts.
        disable=not console.is_terminal,
    )
    task_id = display.add_task(label, total=total, completed=done, steps=done)
    task, logged = display.tasks[0], time.monotonic()

    def advance(steps: int, /, work: float | None = None) -> None:
        nonlocal logged, done
        done += steps
        display.update(task_id, advance=steps if work is None else work, steps=done)
        if not console.is_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
            logged = time.monotonic()
            left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            notice(f"{label}: {done}/{total}{left}")

    with display:
        yield advance
