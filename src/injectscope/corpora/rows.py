"""A corpus as plain rows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from injectscope.core.files import PathName
from injectscope.corpora.dojo.simulation import DEFAULT_VERSION
from injectscope.corpora.registry import open_corpus
from injectscope.corpora.table import as_row


def corpus_rows(
    name: PathName,
    *,
    columns: Mapping[str, str] | None = None,
    agentdojo_version: str = DEFAULT_VERSION,
) -> Iterator[dict[str, Any]]:
    """What `injectscope corpus` prints: one row a case, in the corpus columns."""
    corpus = open_corpus(os.fspath(name), columns=columns, agentdojo_version=agentdojo_version)
    return map(as_row, corpus.cases())
