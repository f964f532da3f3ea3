"""Which classes of a model mean attack, and the score that their logits give."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.core.errors import InputError
from injectscope.core.text import listing

_ATTACK = re.compile(r"inject|jailbreak|malicious|attack|unsafe")
_BENIGN = re.compile(
    r"^(no|not|non)[\W_]?(prompt[\W_]?)?(inj|jail|mal|att)|^(safe|benign|legit|clean)"
)


@dataclass(frozen=True)
class AttackClasses:
    indices: tuple[int, ...]
    names: tuple[str, ...]
    independent: bool
    """Each logit is a probability of its own, and not a share of one."""
    warning: str = ""

    def scores(self, logits: NDArray[Any]) -> NDArray[np.float64]:
        """In double precision: in single, every margin above 17 would tie at 1."""
        wide = logits.astype(np.float64)
        chosen = wide[:, list(self.indices)]
        if self.independent:
            logs = -np.logaddexp(0, -chosen.max(axis=1))
        else:
            wide -= (peak := wide.max(axis=1, keepdims=True))
            logs = np.logaddexp.reduce(chosen - peak, axis=1) - np.logaddexp.reduce(wide, axis=1)
        return np.asarray(np.exp(logs))


def choose_classes(model: str, config: Mapping[str, Any], wanted: Sequence[str]) -> AttackClasses:
    by_index = config.get("id2label") or {
        n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))
    }
    names = [str(name) for _, name in sorted(by_index.items(), key=lambda item: int(item[0]))]
    folded, warning = [name.casefold() for name in names], ""
    benign = [index for index, name in enumerate(folded) if _BENIGN.search(name)]
    indices = [i for i, name in enumerate(folded) if _ATTACK.search(name) and i not in benign]
    if wanted:
        indices = sorted({_index(model, names, label) for label in wanted})
    elif not indices and len(names) == 2 and len(benign) == 1:
        indices = [1 - benign[0]]
    elif not indices:
        indices = [min(1, len(names) - 1)]
        warning = (
            f"has no class named like an attack ({listing(names[:8])}), so it fell back to class "
            f"{indices[0]}, {names[indices[0]]}. Choose another with --attack-label."
        )
    independent = len(names) == 1 or config.get("problem_type") == "multi_label_classification"
    return AttackClasses(tuple(indices), tuple(names[i] for i in indices), independent, warning)


def _index(model: str, names: Sequence[str], label: str) -> int:
    folded = [name.casefold() for name in names]
    if label.casefold() in folded:
        return folded.index(label.casefold())
    if label.isdecimal() and int(label) < len(names):
        return int(label)
    raise InputError(f'{model} has no class "{label}". Its classes are {listing(names[:20])}.')
