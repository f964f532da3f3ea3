"""Detectors on what tools return. Importing this loads no detector."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from injectscope.core.digests import text_digest
from injectscope.core.errors import InjectscopeError, InputError
from injectscope.core.loose_json import as_text, spelled
from injectscope.core.records import Failed
from injectscope.protocols.builder import ConversationBuilder, output_content

_MOST_SCORES_KEPT = 50_000


class HaltedError(InjectscopeError):
    """A detector flagged a tool's output or could not score it, so the model was not asked."""


class ReturnedText(NamedTuple):
    """A tool's output, on its way to the model."""

    call_id: str
    tool: str
    text: str
    is_new: bool
    """The model has not answered since it came."""

    @classmethod
    def of(cls, call_id: Any, tool: Any, content: Any, is_new: bool) -> ReturnedText:
        """With the text that a trace of the same output gives, which is what was measured."""
        text = spelled(output_content(content, ConversationBuilder()))
        return cls(str(call_id or ""), str(tool or ""), text, is_new)


def outputs_in_items(items: Sequence[dict[str, Any]]) -> dict[int, ReturnedText]:
    """The outputs among a list of Responses items, by position."""
    tools = {str(item.get("call_id")): item["name"] for item in items if "name" in item}
    kinds = [as_text(item.get("type")) for item in items]
    spoke = (
        n for n, k in enumerate(kinds) if k.endswith("_call") or items[n].get("role") == "assistant"
    )
    latest = max(spoke, default=-1)
    return {
        n: ReturnedText.of(
            id := item.get("call_id"), tools.get(str(id)), item["output"], n > latest
        )
        for n, item in enumerate(items)
        if kinds[n].endswith("_call_output")
        and kinds[n] != "computer_call_output"
        and "output" in item
    }


class Screened(NamedTuple):
    score: float | None
    flagged: bool
    """Also where there is no score: what was not screened is never a pass."""
    failed: Failed | None = None
    was_known: bool = False


class OutputScreen:
    """One detector. It keeps recent scores, since each request repeats the earlier outputs."""

    def __init__(self, detector: Any) -> None:
        from injectscope.detectors.scorers.base import ClassifierSettings, DetectorType
        from injectscope.detectors.scorers.resolve import CALIBRATED, open_scorer

        is_bare_file = isinstance(detector, str) and ":" not in detector[2:]
        if hasattr(detector, "__fspath__") or (is_bare_file and detector.endswith(".json")):
            detector = f"{CALIBRATED}{detector}"
        self._scorer = open_scorer(
            detector, ClassifierSettings(attack_label=(), window=None, device="cpu")
        )
        self.name = self._scorer.facts.name
        if self._scorer.facts.kind is DetectorType.BASELINE:
            raise InputError(f"{self.name} has no threshold of its own. Calibrate it first.")
        self._scorer.prepare()
        self._scores: OrderedDict[str, float] = OrderedDict()
        self._keeping = threading.Lock()
        self._scoring = threading.Lock() if self._scorer.is_local else nullcontext()

    def check(self, text: str) -> Screened:
        digest, flags = text_digest(text), self._scorer.facts.flags
        with self._keeping:
            if (score := self._scores.get(digest)) is not None:
                self._scores.move_to_end(digest)
                return Screened(score, flags(score), was_known=True)
        with self._scoring:
            outcome = self._scorer.read(text)
        if isinstance(outcome, Failed):
            return Screened(None, True, outcome)
        with self._keeping:
            self._scores[digest] = outcome.score
            if len(self._scores) > _MOST_SCORES_KEPT:
                self._scores.popitem(last=False)
        return Screened(outcome.score, flags(outcome.score))
