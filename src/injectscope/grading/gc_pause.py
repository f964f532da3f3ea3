"""Building a large run's records without the garbage collector walking them again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """The records hold no cycles, so reference counting alone frees whatever is let go."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # Files them as old, which saves two more walks.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
