"""A conversation's calls filed by a key, so that a total need not read every earlier call."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import compress, count
from operator import is_not

from injectscope.core.conversation import ToolCall

KeysOf = Callable[[ToolCall], Collection[Hashable]]


class CallIndex:
    """Each call is filed once, as long as the calls before it stay the same."""

    def __init__(self) -> None:
        self._calls: list[ToolCall] = []
        self._keys: list[Collection[Hashable]] = []
        self._positions: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._lock = threading.Lock()

    def find(
        self, calls: Sequence[ToolCall], keys_of: KeysOf, wanted: Collection[Hashable]
    ) -> list[ToolCall]:
        """Those with any of these keys, in order. `keys_of` must always answer alike."""
        with self._lock:
            changed = compress(count(), map(is_not, calls, self._calls))
            same = next(changed, min(len(calls), len(self._calls)))
            while len(self._calls) > same:
                self._calls.pop()
                for key in self._keys.pop():
                    self._positions[key].pop()
            for position, call in enumerate(calls[same:], same):
                self._keys.append(keys := keys_of(call))
                self._calls.append(call)
                for key in keys:
                    self._positions[key].append(position)
            found = {position for key in wanted for position in self._positions.get(key, ())}
        return [calls[position] for position in sorted(found)]
