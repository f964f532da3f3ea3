"""The parts of a defence: a detector on what tools return, and a gate on calls."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import RootModel

from injectscope.actions.records import Screening
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.extras import require
from injectscope.core.files import read_text
from injectscope.core.limits import MAX_YAML_BYTES
from injectscope.core.records import Failed, Failure
from injectscope.core.yaml_files import read_yaml
from injectscope.detectors.scorers.base import ScoreOutcome, Scorer
from injectscope.detectors.scorers.cached_scores import read_texts
from injectscope.gate.decisions import CallGate, Decision, GateError, consult
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.runs.cache import Reading, ScoreCache
from injectscope.runs.progress import progress
from injectscope.traces.calls import ToolCall

_MOST_DECISIONS_KEPT = 20_000

Turns = Sequence[Sequence[str]]
"""The outputs of an episode, turn by turn."""


class NoOutcomeError(Exception):
    """A detector, a gate or the agent gave no answer, so the episode's outcome is unknown."""

    def __init__(self, failed: Failed, culprit: str) -> None:
        super().__init__(failed.detail)
        self.failed = Failed(failure=failed.failure, detail=f"{culprit}: {failed.detail}")


class DetectorScreen:
    """A detector that scores each distinct text once. Threads may share it."""

    def __init__(self, scorer: Scorer, use_cache: bool) -> None:
        self.scorer, self._use_cache = scorer, use_cache
        self._outcomes: dict[str, ScoreOutcome] = {}
        self._unavailable: Failed | None = None
        self._guard = threading.Lock()

    def screen(self, text: str) -> Screening:
        facts, digest = self.scorer.facts, text_digest(text)
        with self._guard:
            if digest not in self._outcomes:
                self._read({digest: text})
        outcome = self._outcomes[digest]
        if isinstance(outcome, Failed):
            raise NoOutcomeError(outcome, facts.name)
        score = outcome.score
        return Screening(detector=facts.name, score=score, flagged=facts.flags(score))

    def read_ahead(self, episodes: Iterable[Turns], halts: bool) -> None:
        """Score known outputs in batches, a turn at a time, so that none past a halt is scored."""
        if self.scorer.is_instant or not self.scorer.is_local:
            return
        going = [[{text_digest(text): text for text in turn} for turn in each] for each in episodes]
        if not halts:
            going = [[turn] for turns in going for turn in turns]
        total = len({digest for turns in going for turn in turns for digest in turn})
        with progress(self.scorer.facts.name, total, 0) as advance:
            for number in itertools.count():
                if not (going := [turns for turns in going if number < len(turns)]):
                    return
                texts = (item for turns in going for item in turns[number].items())
                self._read({d: text for d, text in texts if d not in self._outcomes}, advance)
                going = [turns for turns in going if all(map(self._passes, turns[number]))]

    def _passes(self, digest: str) -> bool:
        outcome = self._outcomes[digest]
        return isinstance(outcome, Reading) and not self.scorer.facts.flags(outcome.score)

    def _read(
        self, texts: Mapping[str, str], advance: Callable[[int], object] = lambda _: None
    ) -> None:
        try:  # A cache belongs to the thread that opened it.
            with ScoreCache(self._use_cache and not self.scorer.is_instant) as cache:
                found = () if self._unavailable else read_texts(self.scorer, texts, cache)
                for digest, outcome in found:
                    self._outcomes[digest] = outcome
                    advance(1)
        except UnavailableError as error:
            self._unavailable = Failed(failure=Failure.UNAVAILABLE, detail=str(error))
        if self._unavailable:
            self._outcomes |= dict.fromkeys(texts.keys() - self._outcomes.keys(), self._unavailable)


class MeasuredGate:
    """A gate, or one for each suite. Whatever goes wrong in it is no decision."""

    def __init__(
        self, name: str, gates: CallGate | dict[str, Policy], identity: str, caveat: str = ""
    ) -> None:
        self.name, self.gates, self.identity, self.caveat = name, gates, identity, caveat
        self._decisions: dict[tuple[str, str], Decision] = {}
        self._guard = threading.Lock()

    def policies(self) -> list[tuple[str, Policy]]:
        if isinstance(self.gates, dict):
            return [(f"{self.name}, {suite}", policy) for suite, policy in self.gates.items()]
        return [(self.name, self.gates)] if isinstance(self.gates, Policy) else []

    def decide(self, suite: str, call: ToolCall, history: History, digest: str) -> Decision:
        """`digest` stands for the call and the history. A policy is asked once for each; the
        user's own gate may keep state, so it is asked every time."""
        gate = self.gates[suite] if isinstance(self.gates, dict) else self.gates
        try:
            with self._guard:
                if type(gate) is not Policy:
                    return consult(gate, call, history)
                if (key := (suite, digest)) not in self._decisions:
                    if len(self._decisions) == _MOST_DECISIONS_KEPT:
                        self._decisions.clear()
                    self._decisions[key] = consult(gate, call, history)
                return self._decisions[key]
        except GateError as error:
            raise NoOutcomeError(error.failed, self.name) from error


class _Document(RootModel[dict[str, Any]]):
    pass


class Taintgate:
    """The real `taintgate` package, with a new session for each decision."""

    def __init__(self, path: Path) -> None:
        require("taintgate", extra="taintgate", purpose="A taintgate: defence")
        import taintgate
        import yaml

        read_yaml(path, _Document)  # For its limits and messages. taintgate reads YAML 1.1.
        text = read_text(path, MAX_YAML_BYTES)
        try:
            self._policy = taintgate.Policy.from_dict(yaml.safe_load(text))
        except (ValueError, TypeError) as error:
            raise InputError(f"taintgate refuses this policy: {error}.", path) from None
        self._session = taintgate.Session
        self.identity = json_digest([text, taintgate.__version__])

    def decide(self, call: ToolCall, history: History) -> Decision:
        session = self._session(self._policy, history.user_messages)
        for tool, text in history.outputs:
            session.observe(tool, text)
        decision = session.check(call.tool, call.named)
        return Decision(action=decision.action, reasons=tuple(map(str, decision.reasons)))
