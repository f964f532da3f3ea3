"""What runs a model on windows, and the ONNX Runtime engine."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.detectors.scorers.hf.windows import Ids
from injectscope.detectors.scorers.onnx_session import open_session

Logits = NDArray[np.float32]
_TOKENS_A_BATCH = 512
"""More rows than this make a core's matrix products no faster."""


class Engine(ABC):
    name: str
    streams: int = 1
    """How many threads may call `logits` at once."""

    @abstractmethod
    def logits(self, windows: Sequence[Ids]) -> Logits:
        """One of `batches`, on one stream."""

    def logits_now(self, windows: Sequence[Ids]) -> Logits:
        """The same on every core, for a caller who is waiting."""
        return self.logits(windows)

    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Positions of windows of equal length, longest first, so that nothing is padded."""
        order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
        for length, group in itertools.groupby(order, lengths.__getitem__):
            while batch := list(itertools.islice(group, max(1, _TOKENS_A_BATCH // max(length, 1)))):
                yield batch


class OnnxEngine(Engine):
    """One session, whose weights a one-thread stream on each core shares."""

    def __init__(self, graph: Path, described: str, cores: int) -> None:
        self.name, self.streams, self._graph = f"ONNX Runtime, {described}", cores, graph

    def logits(self, windows: Sequence[Ids]) -> Logits:
        return _run(self.narrow, windows)

    def logits_now(self, windows: Sequence[Ids]) -> Logits:
        return _run(self._wide if self.streams > 1 else self.narrow, windows)

    @functools.cached_property
    def narrow(self) -> Any:
        return self._session(threads=1)

    @functools.cached_property
    def _wide(self) -> Any:
        return self._session(threads=self.streams)

    def _session(self, threads: int) -> Any:
        return open_session(self._graph, threads)


def _run(session: Any, windows: Sequence[Ids]) -> Logits:
    ids = np.stack(windows)
    known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    inputs = {needed.name: known[needed.name] for needed in session.get_inputs()}
    return np.asarray(session.run(None, inputs)[0])
