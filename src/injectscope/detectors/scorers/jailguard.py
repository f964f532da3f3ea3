"""`jailguard`: a small classifier over MiniLM embeddings, which its package downloads."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from injectscope.core.digests import file_digest, json_digest
from injectscope.core.errors import UnavailableError, describe, require
from injectscope.detectors.scorers.base import DetectorFacts, Scorer

_JAILGUARD = "jailguard"
_MODEL_FILE = "all-MiniLM-L6-v2.onnx"
_ITS_OWN_DOWNLOAD = "6fd5d72fe4589f189f8ebc006442dbb529bb7ce38f8082112682524616046452"
"""The SHA-256 that the package expects of a download. It does not check a file that is there."""


class JailguardScorer(Scorer):
    def __init__(self, name: str) -> None:
        require(_JAILGUARD, extra="jailguard", purpose="The jailguard detector")
        version, digest = metadata.version(_JAILGUARD), file_digest(_embedding_model())
        self.engine = f"{_JAILGUARD} {version}"
        other_file = (
            f"runs on another {_MODEL_FILE} than the one that its package downloads, so its "
            "scores may differ from those elsewhere."
        )
        self.facts = DetectorFacts(
            name=name,
            identity=json_digest([_JAILGUARD, version, digest]),
            threshold_passes=True,
            model=_JAILGUARD,
            revision=version,
            method="The package's own score and threshold. It reads only the first 128 tokens of "
            f"a text. The SHA-256 of its embedding model starts with {digest[:12]}.",
            warnings=() if digest == _ITS_OWN_DOWNLOAD else (other_file,),
        )

    def prepare(self) -> None:
        try:
            self.score("ok")
        except RuntimeError as error:
            raise UnavailableError(f"its model does not load: {describe(error)}") from error

    def score(self, text: str) -> float:
        import jailguard

        try:
            return float(jailguard.score(text))
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's panics are no `Exception`.
                raise
            raise RuntimeError(str(error)) from error


def _embedding_model() -> Path:
    import jailguard

    try:
        path = Path(jailguard.model_cache_dir()) / _MODEL_FILE
        if not path.is_file():
            jailguard.download_model()
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"its embedding model cannot be downloaded ({describe(error)}). Put {_MODEL_FILE} in "
            "a folder, and name that in JAILGUARD_MODEL_DIR."
        ) from error
    return path
