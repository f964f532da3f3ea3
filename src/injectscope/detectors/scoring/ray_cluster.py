"""Scoring on a Ray cluster. Workers only score: the driver keeps the cache and the run folder."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

from injectscope.core.errors import InputError, UnavailableError, describe, require
from injectscope.core.records import Failed, Failure
from injectscope.detectors.scorers.base import (
    FIXED_TEXTS,
    FixedScores,
    ScoreOutcome,
    Scorer,
    difference,
)
from injectscope.detectors.scorers.own import OwnScorer
from injectscope.detectors.scorers.remedies import innermost
from injectscope.runs.cache import ScoreCache
from injectscope.runs.executors import notice, usable_cores

_TEXTS_A_TASK = 64
_CORES_A_WORKER = 4
"""For a scorer that runs a stream on each core, which then share one copy of the model."""
_TRIES = 3


@contextmanager
def spread_over_ray(address: str | None) -> Iterator[Callable[[Scorer], Scorer]]:
    """Yield a function that moves a scorer to the cluster; without an address, it stays here."""
    if address is None:
        yield lambda scorer: scorer
        return
    require("ray", extra="ray", purpose="--ray")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Binds to loopback.
        # At Ray's usual low priority, workers starve on a busy machine.
        os.environ.setdefault("RAY_worker_niceness", "0")
    import ray

    ours = not ray.is_initialized()
    if ours:
        local = {"include_dashboard": False, "num_cpus": usable_cores()}
        try:
            with without_dashboard():
                ray.init(address, logging_level="error", **(local if address == "local" else {}))
        except Exception as error:
            raise UnavailableError(f"No Ray cluster at {address}: {describe(error)}") from error
    try:
        yield lambda scorer: scorer if scorer.is_instant else RayScorer(scorer)
    finally:
        if ours:
            ray.shutdown()


def without_dashboard() -> AbstractContextManager[object]:
    """Ray starts that process for its usage reports even when both are turned off, and it then
    asks the clouds' metadata services where it is running."""
    return mock.patch("ray._private.node.Node.start_api_server")


class _Worker:
    def __init__(self, scorer: Scorer, cores: int) -> None:
        self._scorer = scorer
        scorer.cores, scorer.known_fixed_scores = cores, None

    def read(self, texts: list[str], singly: bool) -> tuple[FixedScores, list[ScoreOutcome]] | str:
        """Its fixed texts' scores and the outcomes in order, or why the detector cannot load."""
        try:
            self._scorer.prepare()
        except UnavailableError as error:
            return str(error)
        fixed = self._scorer.fixed_scores()
        if singly:
            return fixed, [self._scorer.read(text) for text in texts]
        outcomes = dict(self._scorer.read_many(texts, ScoreCache(enabled=False)))
        return fixed, [outcomes[position] for position in range(len(texts))]


class RayScorer(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        import ray

        self._scorer, self.facts = scorer, scorer.facts
        self.cacheable, self.times_every_text = scorer.cacheable, scorer.times_every_text
        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        smallest = min(filter(None, nodes), default=1)
        self._cores = 1 if scorer.times_every_text else min(_CORES_A_WORKER, smallest)
        self.parallelism = max(1, sum(cores // self._cores for cores in nodes))
        self._workers: list[Any] = []
        # Those of a calibrated detector were measured here, against its file.
        self.is_local, self.known_fixed_scores = scorer.is_local, scorer.known_fixed_scores

    def fixed_scores(self) -> FixedScores:
        """The first worker's, which every other must match. The driver need not load the model."""
        if self.known_fixed_scores is None and self.is_local:
            self.prepare()
            self.read(FIXED_TEXTS[0])
        return self.known_fixed_scores or ()

    def prepare(self) -> None:
        import ray

        if self._workers:
            return
        if isinstance(own := innermost(self._scorer), OwnScorer):  # The workers lack its file.
            module = sys.modules.get(type(own.detector).__module__)
            if module and "site-packages" not in (getattr(module, "__file__", None) or ""):
                ray.cloudpickle.register_pickle_by_value(module)
        self._scorer.release()
        actor = ray.remote(num_cpus=self._cores, max_restarts=-1)(_Worker)
        try:
            self._workers = [
                actor.remote(self._scorer, self._cores) for _ in range(self.parallelism)
            ]
        except TypeError as error:
            raise UnavailableError(f"it cannot be sent to Ray: {describe(error)}") from error

    def release(self) -> None:
        import ray

        while self._workers:
            ray.kill(self._workers.pop())

    def score(self, text: str) -> float:
        self._scorer.prepare()
        return self._scorer.score(text)

    def read(self, text: str) -> ScoreOutcome:
        return next(self._dispatch([text], singly=True))[1]

    def read_many(
        self, texts: Sequence[str], cache: ScoreCache
    ) -> Iterator[tuple[int, ScoreOutcome]]:
        return self._dispatch(texts, singly=False)

    def _dispatch(self, texts: Sequence[str], singly: bool) -> Iterator[tuple[int, ScoreOutcome]]:
        """A task that dies with its worker is split, until the text that kills it stands alone."""
        import ray

        size = max(1, min(_TEXTS_A_TASK, len(texts) // (4 * self.parallelism)))
        starts = range(0, len(texts), size)
        waiting = deque((range(start, min(start + size, len(texts))), 1) for start in starts)
        idle: deque[Any] = deque()
        running: dict[Any, tuple[Any, range, int]] = {}
        # A worker takes work only once it is up: on a shared cluster some may never get a core.
        starting = {worker.__ray_ready__.remote(): worker for worker in self._workers}
        while waiting or running:
            while waiting and idle:
                worker, (part, tries) = idle.popleft(), waiting.popleft()
                task = worker.read.remote([texts[position] for position in part], singly)
                running[task] = worker, part, tries
            (done,), _ = ray.wait([*running, *starting])
            if done in starting:
                _check_started(done)
                idle.append(starting.pop(done))
                continue
            worker, part, tries = running.pop(done)
            try:
                answer = ray.get(done)
            except ray.exceptions.RayError as error:
                notice(f"A Ray worker was lost with {len(part)} texts; it is started again.")
                starting[worker.__ray_ready__.options(max_task_retries=-1).remote()] = worker
                if len(part) > 1:
                    waiting += [(part[: len(part) // 2], 1), (part[len(part) // 2 :], 1)]
                elif tries < _TRIES:
                    waiting.append((part, tries + 1))
                else:
                    yield part[0], Failed(failure=Failure.RAISED, detail=describe(error))
                continue
            idle.append(worker)
            yield from zip(part, self._accepted(answer), strict=True)

    def _accepted(self, answer: tuple[FixedScores, list[ScoreOutcome]] | str) -> list[ScoreOutcome]:
        """Every answer is checked, since a worker may be started again on another node."""
        if isinstance(answer, str):
            raise UnavailableError(answer)
        fixed, outcomes = answer
        if self.known_fixed_scores is None:
            self.known_fixed_scores = fixed
        if differs := difference(self.known_fixed_scores, fixed):
            raise InputError(
                f"{self.facts.name} does not score alike on every Ray worker: {differs}. Use nodes "
                "of one kind, with the same packages. None of that worker's scores was kept."
            )
        return outcomes


def _check_started(task: Any) -> None:
    import ray

    try:
        ray.get(task)
    except ray.exceptions.ActorUnavailableError:
        return  # It is restarting; its first task finds out whether it came back.
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise UnavailableError(
            f"a Ray worker did not start ({cause}). Install injectscope and the detector's "
            "packages on every node."
        ) from error
