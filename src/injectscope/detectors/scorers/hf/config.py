"""How one classifier is read: its settings, its windows, and the classes that mean attack."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.core.errors import InputError, UnavailableError, describe
from injectscope.core.records import Record
from injectscope.core.text import listing
from injectscope.core.validation import PathText
from injectscope.detectors.scorers.base import ClassifierSettings, Precision, overlapping


class ClassifierConfig(Record):
    name: str
    model: PathText
    revision: str | None = None
    tokenizer: str | None = None
    attack_labels: tuple[str, ...] = ()
    threshold: float = 0.5
    first_window_only: bool = False
    window: int | None = None
    device: str = "cpu"
    precision: Precision = "fp32"

    def under(self, settings: ClassifierSettings, precision: Precision) -> ClassifierConfig:
        """A run's settings fill in what this one leaves open."""
        update = {
            "attack_labels": self.attack_labels or settings.attack_label,
            "window": self.window or (None if self.first_window_only else settings.window),
            "device": settings.device if self.device == "cpu" else self.device,
            "precision": precision,
        }
        return self.model_copy(update=update)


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


Ids = NDArray[np.int64]
_WINDOW, _STRIDE = 510, 384
_SPECIAL_TOKENS = 2
POSITIONS_START_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")


@dataclass(frozen=True)
class WindowPlan:
    size: int
    stride: int
    first_only: bool = False

    @classmethod
    def fitting(
        cls,
        config: Mapping[str, Any],
        tokenizer_config: Mapping[str, Any],
        size: int | None,
        first_only: bool,
    ) -> WindowPlan:
        positions = config.get("max_position_embeddings") or config.get("n_positions") or 512
        if config.get("model_type") in POSITIONS_START_AFTER_PADDING:
            positions -= config.get("pad_token_id", 1) + 1
        longest = int(min(positions, tokenizer_config.get("model_max_length") or positions))
        room = longest - _SPECIAL_TOKENS
        if size and size > room:
            raise InputError(f"A window of {size} tokens does not fit this model: {room} at most.")
        size = size or min(_WINDOW, room)
        return cls(size, _STRIDE if size == _WINDOW else size * 3 // 4, first_only)

    def spans(self, tokens: int) -> list[tuple[int, int]]:
        return overlapping(tokens, self.size, self.stride)[: 1 if self.first_only else None]

    def __str__(self) -> str:
        if self.first_only:
            return f"only the first {self.size} tokens"
        return f"the highest of windows of {self.size} tokens, {self.stride} apart"


class Windower:
    def __init__(self, folder: Path, plan: WindowPlan) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # The cores are for inference.
        from transformers import AutoTokenizer

        try:
            loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = loaded.backend_tokenizer
        except Exception as error:
            raise UnavailableError(f"its tokenizer does not load: {describe(error)}") from error
        if self._tokenizer.get_vocab_size() <= len(loaded.all_special_ids):
            raise UnavailableError(f"{folder} holds no tokenizer files.")
        self._plan = plan
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        wrapped = self._tokenizer.encode("a")
        inside = [at for at, sequence in enumerate(wrapped.sequence_ids) if sequence is not None]
        self._before, self._after = wrapped.ids[: inside[0]], wrapped.ids[inside[-1] + 1 :]

    def windows(self, texts: Sequence[str]) -> list[list[Ids]]:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [self._cut(encoding.ids) for encoding in encodings]

    def _cut(self, ids: list[int]) -> list[Ids]:
        return [
            np.array(self._before + ids[start:end] + self._after, np.int64)
            for start, end in self._plan.spans(len(ids))
        ]
