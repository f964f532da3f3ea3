"""The engines that turn token ids into logits: ONNX Runtime, and torch."""

from __future__ import annotations

import functools
import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.core.errors import UnavailableError, describe
from injectscope.detectors.scorers.hf.config import Ids


def open_session(graph: Path, threads: int) -> Any:
    """Without VNNI, x86 adds int8 products in 16 bits, which saturate and can flip a verdict."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # A plan for each of hundreds of shapes only costs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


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


_ACCELERATOR_TOKENS = 32_768


class TorchEngine(Engine):
    def __init__(
        self, folder: Path, cores: int, device: str = "cpu", precision: str = "fp32"
    ) -> None:
        import torch

        self.name = f"torch {precision} on {device}"
        self._device, self._cores, self._bf16 = device, cores, precision == "bf16"
        self.token_limit = _ACCELERATOR_TOKENS
        _check_hardware(device, self._bf16)
        try:
            self.model = _load(folder).to(torch.device(device)).eval()
        except UnavailableError:
            raise
        except Exception as error:
            raise UnavailableError(f"its weights do not load: {describe(error)}") from error
        if self._bf16:  # Or autocast would convert every weight anew on each call.
            for module in self.model.modules():
                if isinstance(module, torch.nn.Linear):
                    module.to(torch.bfloat16)
        self.streams = cores if self._bf16 and device == "cpu" else 1

    def logits_now(self, windows: Sequence[Ids]) -> Logits:
        return self._forward(windows, waited_for=True) if self.streams > 1 else self.logits(windows)

    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """On an accelerator, large batches of like length are worth their padding."""
        if self._device == "cpu" or self.model.config.pad_token_id is None:
            yield from super().batches(lengths)
            return
        order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
        while order:
            size = max(1, self.token_limit // lengths[order[0]])
            yield order[:size]
            del order[:size]

    def logits(self, windows: Sequence[Ids]) -> Logits:
        """A batch that runs out of memory is halved, and so is every later one of its size."""
        tokens = len(windows) * max(map(len, windows))
        if len(windows) == 1 or tokens <= self.token_limit:
            try:
                return self._forward(windows)
            except RuntimeError as error:
                if len(windows) == 1 or "out of memory" not in str(error).lower():
                    raise
                self.token_limit = tokens // 2
        half = len(windows) // 2
        return np.concatenate([self.logits(windows[:half]), self.logits(windows[half:])])

    def _forward(self, windows: Sequence[Ids], waited_for: bool = False) -> Logits:
        import torch

        shape = len(windows), max(map(len, windows))
        ids, mask = np.full(shape, self.model.config.pad_token_id or 0), np.zeros(shape, np.int64)
        for row, window in enumerate(windows):
            ids[row, : len(window)], mask[row, : len(window)] = window, 1
        inputs = {"input_ids": ids, "attention_mask": mask}
        torch.get_num_threads()  # A thread's first call sets its count from the shared one.
        torch.set_num_threads(self._cores if waited_for else self._cores // self.streams)
        lower = torch.autocast(self._device.partition(":")[0], torch.bfloat16, enabled=self._bf16)
        with torch.inference_mode(), lower:
            result = self.model(
                **{k: torch.from_numpy(v).to(self._device) for k, v in inputs.items()}
            )
        return np.asarray(result.logits.float().cpu().numpy())

    def export(self, path: Path, example: Ids) -> None:
        import torch

        ids = torch.from_numpy(np.stack([example, example]))
        mask = torch.ones_like(ids)
        mask[1, -1] = 0  # Tracing an all-ones mask would drop it from the graph.
        axes = {0: "windows", 1: "tokens"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.model,
                (),
                str(path),
                kwargs={"input_ids": ids, "attention_mask": mask},
                input_names=["input_ids", "attention_mask"],
                output_names=["logits"],
                dynamic_axes={"input_ids": axes, "attention_mask": axes, "logits": {0: "windows"}},
                opset_version=17,
                dynamo=False,
            )


def _load(folder: Path) -> Any:
    import torch
    from transformers import AutoModelForSequenceClassification
    from transformers.utils import logging

    logging.disable_progress_bar()
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):  # transformers would fill them in at random.
        raise UnavailableError(f"it is not a trained classifier: its weights lack {missing[0]}.")
    return model


def _check_hardware(device: str, bf16: bool) -> None:
    import torch

    kind = device.partition(":")[0]
    if kind != "cpu" and not getattr(torch, kind).is_available():
        raise UnavailableError(f"torch finds no {kind} device here. Use --device cpu.")
    if bf16 and not _has_bf16(kind):
        raise UnavailableError(
            "this processor has no bf16 instructions, and emulating them is slower than fp32. "
            "Use --precision fp32."
        )


def _has_bf16(kind: str) -> bool:
    import torch

    if kind == "cpu":
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return kind == "mps" or bool(torch.cuda.is_bf16_supported(including_emulation=False))
