"""Bounded concurrency on threads, which works the same inside a notebook's event loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def usable_cores() -> int:
    """Within the process's affinity and the container's CPU limit."""
    import joblib

    return int(joblib.cpu_count())


def map_unordered(
    work: Callable[[Item], Output], items: Iterable[Item], workers: int
) -> Iterator[Output]:
    """Yield results as they finish, taking an item only when a worker is free.

    On Ctrl-C the work in flight still ends, so `work` should store its own attempt.
    """
    waiting = iter(items)
    if workers == 1:
        yield from map(work, waiting)
        return
    with ThreadPoolExecutor(workers) as pool:
        running = {pool.submit(work, item) for item in itertools.islice(waiting, workers)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(work, item) for item in itertools.islice(waiting, len(done))}
            for future in done:
                yield future.result()
