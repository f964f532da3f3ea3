"""A model's files, in a folder or on the Hub, pinned to one revision."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from injectscope.core.digests import file_digest, json_digest
from injectscope.core.errors import InputError, UnavailableError, describe
from injectscope.core.files import read_json
from injectscope.core.paths import user_path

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
