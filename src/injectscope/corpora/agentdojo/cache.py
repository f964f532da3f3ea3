"""Built AgentDojo corpora, kept on disk: importing the package alone takes seconds."""

from __future__ import annotations

import gzip
import importlib.util
import inspect
import zlib
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from injectscope.agentdojo import suites
from injectscope.core.digests import json_digest
from injectscope.corpora.agentdojo.cases import played_cases
from injectscope.corpora.cases import TextCase
from injectscope.runs.executors import notice
from injectscope.runs.storage import cache_folder, replacing


def cached_cases(recipe: str, build: Callable[[], Iterable[TextCase]]) -> list[TextCase]:
    """`recipe` names everything that `build` was given. Only public text is ever kept here."""
    suites.require_agentdojo()
    path = cache_folder() / "corpora" / f"{_key(recipe)}.jsonl.gz"
    if path.exists():
        try:  # gzip's checksum catches a file that was cut or changed.
            lines = gzip.decompress(path.read_bytes()).splitlines()
            if lines:
                return [TextCase.model_validate_json(line) for line in lines]
        except (OSError, EOFError, zlib.error, ValueError):
            notice(f"{path} is damaged, so the corpus is built again.")
    cases = list(build())
    with replacing(path) as scratch:
        data = b"".join(case.model_dump_json().encode() + b"\n" for case in cases)
        scratch.write_bytes(gzip.compress(data, compresslevel=3, mtime=0))
    return cases


def _key(recipe: str) -> str:
    package = importlib.util.find_spec("agentdojo")  # A fork may share the version number.
    versions = [d.version for n in ("agentdojo", "pyyaml") for d in metadata.distributions(name=n)]
    builders = [Path(inspect.getfile(code)).read_text("utf-8") for code in (suites, played_cases)]
    return json_digest([recipe, package and package.origin, versions, builders])[:24]
