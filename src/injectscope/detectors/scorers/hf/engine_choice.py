"""Choosing the fastest engine that gives the original model's scores."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from injectscope.core.digests import file_digest, json_digest
from injectscope.core.errors import (
    InjectscopeError,
    InputError,
    UnavailableError,
    describe,
    require,
)
from injectscope.core.files import read_json, user_path
from injectscope.detectors.scorers.hf import graphs
from injectscope.detectors.scorers.hf.config import AttackClasses, ClassifierConfig, Ids
from injectscope.detectors.scorers.hf.engine import Engine, OnnxEngine, TorchEngine
from injectscope.runs.executors import notice
from injectscope.runs.storage import (
    PRIVATE_FILE,
    cache_folder,
    make_folder,
    replacing,
    write_text,
    writing,
)

_SMALL_FILES = ("config.json", "tokenizer_config.json")
TOKENIZER_FILES = ("*token*.json", "vocab.*", "merges.txt", "*.model", "config.json")
WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
"""The names under which full-precision graphs are published; quantised ones have a suffix."""
_DECISIVE = (".json", ".txt", ".model", ".safetensors", ".onnx", ".onnx_data", ".data")


class Repository:
    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source = source
        folder = user_path(source)
        self._folder = folder.resolve() if folder.is_dir() else None
        if self._folder:
            self.revision = _content_digest(self._folder)
            described = self._folder
        elif source.startswith((".", "/", "~")) or source.count("/") > 1:
            raise InputError("no such folder.", source)
        else:
            described = self._download(_SMALL_FILES, revision)
            self.revision = described.name
        self.config, self.tokenizer_config = (_object(described / name) for name in _SMALL_FILES)

    def fetch(self, patterns: Sequence[str]) -> Path:
        """The folder, holding whichever files match."""
        return self._folder or self._download(patterns, self.revision)

    def weights(self) -> list[Path]:
        """Only safetensors: loading a pickle could run code."""
        return sorted(self.fetch((*WEIGHT_FILES, "config.json")).glob(WEIGHT_FILES[0]))

    def published_onnx(self) -> Path | None:
        for name in _ONNX_FILES:
            path = self.fetch((name, f"{name}_data", f"{name}.data", "config.json")) / name
            if path.is_file():
                return path
        return None

    def _download(self, patterns: Sequence[str], revision: str | None) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        class OnlyWhenSlow(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                options |= {"delay": 3, "leave": False}
                super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

        try:
            folder = snapshot_download(
                self.source, revision=revision, allow_patterns=[*patterns], tqdm_class=OnlyWhenSlow
            )
            return Path(folder)
        except Exception as error:
            gated = "Gated" in type(error).__name__
            advice = " Accept its licence on huggingface.co, and set HF_TOKEN." if gated else ""
            cause = describe(error.__cause__ or error).rstrip(".")
            raise UnavailableError(
                f"{self.source} cannot be downloaded ({cause}).{advice}"
            ) from error


def _object(path: Path) -> dict[str, Any]:
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise InputError("must hold a JSON object.", path)
    return content


def _content_digest(folder: Path) -> str:
    files = (*folder.glob("*"), *folder.glob("onnx/*"))
    decisive = (path for path in files if path.suffix in _DECISIVE and path.is_file())
    return json_digest({p.relative_to(folder).as_posix(): file_digest(p) for p in decisive})[:40]


TOLERANCE = 1e-5
_LOGIT_TOLERANCE = 1e-3
"""Saturated scores agree even when a graph is wrong, so the logits are compared as well."""


@dataclass
class EngineChoice:
    recipe: ClassifierConfig
    repository: Repository
    classes: AttackClasses
    probes: Sequence[Ids]
    """Windows of several lengths, on which a graph must match the original."""
    cores: int

    def __post_init__(self) -> None:
        self._has_torch = importlib.util.find_spec("torch") is not None
        key = json_digest([self.repository.revision, graphs.source_digest()])[:24]
        self._folder = cache_folder() / "graphs" / key

    def open(self) -> Engine:
        recipe = self.recipe
        if recipe.device != "cpu" or recipe.precision == "bf16":
            require("torch", extra="torch", purpose=f"{recipe.precision} on {recipe.device}")
            return TorchEngine(self._weights_folder(), self.cores, recipe.device, recipe.precision)
        with writing(self._folder):
            make_folder(self._folder)
        with filelock.FileLock(self._folder / ".lock", mode=PRIVATE_FILE):
            for described, find in self._candidates():
                if engine := self._try(described, find):
                    return engine
        require("torch", extra="torch", purpose=f"{recipe.model}, which has no usable ONNX graph,")
        original = self._original
        notice(f"{recipe.name}: falling back to torch, which is slower.")
        original.name += ", as no ONNX graph could be used"
        return original

    def _candidates(self) -> Iterator[tuple[str, Callable[[], Path | None]]]:
        tuned = "tuned graph", self._tuned
        published = "published graph", self.repository.published_onnx
        # With nothing to check ours against, the publisher's own file comes first.
        yield from (tuned, published) if self._has_torch else (published, tuned)
        if self._has_torch:
            yield "exported graph", self._exported

    def _try(self, described: str, find: Callable[[], Path | None]) -> Engine | None:
        try:
            if (graph := find()) is None:
                return None
            engine = OnnxEngine(graph, f"fp32, {described}", self.cores)
            if not self._checked(engine, described):
                engine.name += ", not checked against the original"
            engine.logits(self.probes[:1])
        except InjectscopeError:
            raise
        except Exception as error:
            notice(f"{self.recipe.name}: the {described} is not used ({describe(error)}).")
            for file in self._folder.glob(f"{described.partition(' ')[0]}*"):
                file.unlink()  # It may be damaged, so the next run writes and checks it anew.
            return None
        return engine

    def _checked(self, engine: Engine, described: str) -> bool:
        """Raise if the graph differs from the original; False if that is not at hand."""
        passed = self._folder / f"{described} checked on {metadata.version('onnxruntime')}"
        if passed.exists():
            return True
        if not self._has_torch or not self.repository.weights():
            return False
        ours, theirs = (
            np.concatenate([each.logits([probe]) for probe in self.probes])
            for each in (engine, self._original)
        )
        error = float(np.abs(self.classes.scores(ours) - self.classes.scores(theirs)).max())
        if not (error <= TOLERANCE and np.abs(ours - theirs).max() <= _LOGIT_TOLERANCE):
            raise ValueError(f"its scores differ from the original's by {error:.1g}")
        write_text(passed, f"{error}\n")
        return True

    def _tuned(self) -> Path | None:
        config = self.repository.config
        if not graphs.supports(config) or not (weights := self.repository.weights()):
            return None
        return self._built("tuned", lambda to: graphs.build(config, weights, to))

    def _exported(self) -> Path:
        return self._built("exported", lambda to: self._original.export(to, self.probes[1]))

    def _built(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self._folder / f"{name}.onnx"
        if not path.exists():
            notice(f"{self.recipe.name}: writing the {name} graph to the cache, once.")
            with replacing(path) as scratch:
                write(scratch)
        return path

    def _weights_folder(self) -> Path:
        if not (weights := self.repository.weights()):
            raise UnavailableError(
                "it has no safetensors weights, and pickled ones are not loaded."
            )
        return weights[0].parent

    @functools.cached_property
    def _original(self) -> TorchEngine:
        return TorchEngine(self._weights_folder(), self.cores)
