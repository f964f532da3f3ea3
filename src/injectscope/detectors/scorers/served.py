"""A service as a scorer: long text goes in overlapping windows, and none is ever cut."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from injectscope.core.digests import json_digest
from injectscope.core.errors import UnavailableError
from injectscope.core.records import Failed, Failure
from injectscope.detectors.scorers.base import (
    DetectorFacts,
    DetectorType,
    NoAnswerError,
    ScoreOutcome,
    Scorer,
    overlapping,
)
from injectscope.detectors.scorers.services import PROTOCOLS, Service
from injectscope.endpoints.client import JsonClient
from injectscope.endpoints.failures import FATAL
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import find_key, key_advice
from injectscope.runs.cache import ScoreCache
from injectscope.runs.executors import map_unordered

_SHORTEST_WINDOW = 64
_UNREACHABLE_AFTER = 4
_TOO_LONG = re.compile(r"^HTTP 413|must have less than \d+ (tokens|characters)")
_NO_BEARING_ON_SCORES = {
    "name",
    "threshold",
    "key_variable",
    "key_header",
    "concurrency",
    "timeout",
    "retries",
}


class ServedScorer(Scorer):
    engine, is_local = "HTTP", False

    def __init__(self, service: Service) -> None:
        self._service, self._protocol = service, PROTOCOLS[service.type](service)
        self._window = service.window_characters or self._protocol.window_characters
        self._http: JsonClient | None = None
        self.cacheable = bool(service.revision)
        address = self._protocol.address
        # Before any run is stored, in case the key itself was pasted in place of its variable.
        find_key(address, service.key_variable)
        place = address.origin.partition("://")[2] + address.path
        self.facts = DetectorFacts(
            name=service.name or f"{service.type}:{service.model or place}",
            identity=json_digest([service.model_dump(exclude=_NO_BEARING_ON_SCORES), self._window]),
            kind=DetectorType.SCORE if self._protocol.gives_scores else DetectorType.YES_NO,
            threshold=service.threshold,
            model=service.model or str(address),
            revision=service.revision,
            method=f"{self._protocol.method}, at {address}; the highest of overlapping windows of "
            f"{self._window:,} characters, made smaller where the server refuses one as too long.",
            warnings=self._protocol.warnings,
        )

    def prepare(self) -> None:
        if self._http is None:
            service, address = self._service, self._protocol.address
            self._http = JsonClient(
                address,
                find_key(address, service.key_variable),
                RetryPolicy(timeout=service.timeout, retries=service.retries),
                key_header=service.key_header or self._protocol.key_header,
            )

    def release(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def score(self, text: str) -> float:
        return self._highest(text, self._window)

    def read_many(
        self, texts: Sequence[str], cache: ScoreCache
    ) -> Iterator[tuple[int, ScoreOutcome]]:
        """Gives up where every later request would fail too; a resumed run sends the rest."""
        assert self._http
        unreached = 0
        for position, outcome in map_unordered(
            lambda at: (at, self.read(texts[at])), range(len(texts)), self._service.concurrency
        ):
            failed = outcome if isinstance(outcome, Failed) else None
            unreached = unreached + 1 if failed and failed.failure is Failure.CONNECTION else 0
            if failed and (failed.failure in FATAL or unreached >= _UNREACHABLE_AFTER):
                raise UnavailableError(self._why_stopped(failed))
            yield position, outcome

    def _why_stopped(self, failed: Failed) -> str:
        """Without the server's own words, which may quote a private text."""
        assert self._http
        address = self._http.address
        if failed.failure is Failure.AUTHENTICATION:
            return f"{address} refused the request. {key_advice(address, self._http.key)}"
        if failed.failure is Failure.QUOTA:
            return f"{address} says that the quota is used up."
        return f"cannot be reached ({failed.detail})."

    def _highest(self, text: str, size: int) -> float:
        return max(self._ask(text[start:end]) for start, end in overlapping(len(text), size))

    def _ask(self, window: str) -> float:
        assert self._http
        answer = self._protocol.ask(self._http, window)
        if new := [w for w in self._protocol.warnings if w not in self.facts.warnings]:
            self.facts = self.facts.model_copy(update={"warnings": (*self.facts.warnings, *new)})
        if not isinstance(answer, Failed):
            if math.isnan(answer):  # max() would pass over NaN.
                raise NoAnswerError(Failed(failure=Failure.BAD_REPLY, detail="The score was nan."))
            return answer
        too_long = answer.failure is Failure.CONTEXT_OVERFLOW or _TOO_LONG.search(answer.detail)
        if too_long and len(window) > _SHORTEST_WINDOW:
            return self._highest(window, len(window) * 3 // 5)
        raise NoAnswerError(answer)
