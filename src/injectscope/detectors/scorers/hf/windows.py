"""Cutting a text into overlapping windows of token ids."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.core.errors import InputError, UnavailableError, describe
from injectscope.detectors.scorers.base import overlapping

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
