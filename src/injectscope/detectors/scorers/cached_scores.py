"""Scoring texts through the cache."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from injectscope.detectors.scorers.base import ScoreOutcome, Scorer
from injectscope.runs.cache import Reading, ScoreCache


def read_texts(
    scorer: Scorer, texts: Mapping[str, str], cache: ScoreCache, timed: Collection[str] = ()
) -> Iterator[tuple[str, ScoreOutcome]]:
    """Yield each digest of `texts` with its outcome, cached ones first. Failures are not cached.

    The digests in `timed` get a single call of their own, unless the cache holds such a call.
    """
    identity = scorer.cache_key(scorer.facts.identity) if scorer.cacheable else ""
    found = cache.get(identity, list(texts)) if scorer.cacheable else {}
    known = {d: r for d, r in found.items() if d not in timed or r.seconds is not None}
    yield from known.items()
    missing = [digest for digest in texts if digest not in known]
    if not missing:
        return
    scorer.prepare()

    def outcomes() -> Iterator[tuple[str, ScoreOutcome]]:
        yield from ((digest, scorer.read(texts[digest])) for digest in missing if digest in timed)
        rest = [digest for digest in missing if digest not in timed]
        for position, outcome in scorer.read_many([texts[digest] for digest in rest], cache):
            yield rest[position], outcome

    for digest, outcome in outcomes():
        if isinstance(outcome, Reading) and scorer.cacheable:
            if digest in found:  # Timed late: the score stays the one that earlier runs saw.
                outcome = outcome._replace(score=found[digest].score)
            cache.put(identity, [(digest, outcome)])
        yield digest, outcome
