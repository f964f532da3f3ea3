"""Bounded concurrency on threads, which also works in a notebook, and its progress bars."""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol, TypeVar

from rich import progress as bars
from rich.console import Console

from injectscope.core.text import excerpt, printable

Item = TypeVar("Item")
Output = TypeVar("Output")

_CGROUP = Path("/sys/fs/cgroup")
_GRACE_SECONDS = 1.0
"""How long work in flight may go on after a stop, so that a hung server cannot hold up Ctrl-C."""
_POLL_SECONDS = 0.1


def usable_cores() -> int:
    """Within the process's affinity and the container's CPU limit."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, then v1.
        with suppress(OSError, ValueError):  # Without a limit, the quota is "max" or -1.
            quota, period = map(int, " ".join((_CGROUP / n).read_text() for n in names).split())
            return min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def map_unordered(
    work: Callable[[Item], Output], items: Iterable[Item], workers: int
) -> Iterator[Output]:
    """Yield results as they finish, taking an item only when a worker is free.

    On Ctrl-C the work in flight gets a moment to end, so `work` should store its own attempt.
    """
    waiting = iter(items)
    if workers == 1:
        yield from map(work, waiting)
        return
    running: set[Future[Output]] = set()
    try:
        while True:
            for item in itertools.islice(waiting, workers - len(running)):
                running.add(_start(functools.partial(work, item)))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield future.result()
    finally:
        wait(running, _GRACE_SECONDS)


def call_within(seconds: float, work: Callable[[], Output], stopped: threading.Event) -> Output:
    """The result of `work`, or `TimeoutError` after `seconds` or soon after `stopped` is set.

    Work that takes longer is left behind on its thread.
    """
    future, deadline = _start(work), time.monotonic() + seconds
    while not wait([future], min(_POLL_SECONDS, max(deadline - time.monotonic(), 0))).done:
        if time.monotonic() >= deadline:
            raise TimeoutError
        if stopped.is_set():
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return future.result()


def _start(work: Callable[[], Output]) -> Future[Output]:
    """On a daemon thread: Python waits at exit for the threads of a pool, however long."""
    future: Future[Output] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


_LOG_EVERY_SECONDS = 10


class Advance(Protocol):
    def __call__(self, steps: int, /, work: float | None = None) -> None:
        """`work` is how many average steps these were worth, where steps differ in cost."""


def notice(message: str) -> None:
    """Tell the user something while work goes on, apart from the results."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield a function that advances the bar. Without a terminal, a line is logged now and then."""
    console, label = Console(stderr=True), printable(excerpt(label, 40))
    out_of = "" if total is None else f"/{total}"
    time_left = (bars.TimeRemainingColumn(), bars.TextColumn("left")) if out_of else ()
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[steps]}" + out_of),
        *time_left,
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
            notice(f"{label}: {done}{out_of}{left}")

    with display:
        yield advance


def with_progress(label: str, items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
    """An item counts once the next is asked for."""
    with progress(label, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
