"""Which cases are held out together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from injectscope.detectors.ledger import CaseIndex

RANDOM_FOLDS = 5
MAX_DOMAINS = 200
_NO_DOMAIN = "(no domain)"


@dataclass(frozen=True)
class Folds:
    names: list[str]
    of_case: NDArray[np.int64]
    by_domain: bool


def assign_folds(index: CaseIndex, scores: NDArray[np.float64]) -> Folds:
    """One fold a domain; random folds where the domains cannot serve.

    Random folds keep each cluster whole, and do not depend on the order of the rows: cases that
    have neither a cluster nor a text are put in the order of `scores` before they are dealt.
    """
    if len(np.unique(index.domain[~index.attack])) > 1 and len(index.domains) <= MAX_DOMAINS:
        names = [domain or _NO_DOMAIN for domain in index.domains]
        return Folds(names, index.domain.astype(np.int64), by_domain=True)
    fold = np.zeros(len(index), np.int64)
    for label in (index.attack, ~index.attack):
        grouped = np.flatnonzero(label & index.grouped)
        fold[grouped] = np.unique(index.cluster[grouped], return_inverse=True)[1] % RANDOM_FOLDS
        alone = np.flatnonzero(label & ~index.grouped)
        dealt = np.random.default_rng(0).permutation(len(alone)) % RANDOM_FOLDS
        fold[alone[np.argsort(scores[alone])]] = dealt
    used = int(fold.max(initial=0)) + 1
    return Folds([f"fold {number + 1}" for number in range(used)], fold, by_domain=False)
