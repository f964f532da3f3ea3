"""Finding a corpus by its name or path."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from injectscope.core.errors import InputError, suggest
from injectscope.corpora.cases import Corpus, CorpusFacts
from injectscope.corpora.dojo.cache import cached_cases
from injectscope.corpora.dojo.cases import real_output_cases, reference_cases
from injectscope.corpora.dojo.simulation import DEFAULT_VERSION
from injectscope.corpora.sample import sample_cases
from injectscope.corpora.table import read_cases

DEFAULT_CORPUS = "agentdojo"


def open_corpus(
    name: str, *, columns: Mapping[str, str] | None = None, agentdojo_version: str = DEFAULT_VERSION
) -> Corpus:
    if name in _BUILT_IN:
        if columns:
            raise InputError(f"--column is for your own table, not for {name}.")
        return _BUILT_IN[name](agentdojo_version)
    path = Path(name).expanduser()
    if not path.exists() and not path.suffix:
        raise InputError(f'"{name}" is neither a corpus nor a file. {suggest(name, _BUILT_IN)}')
    return Corpus(CorpusFacts(name=path.name), lambda: read_cases(path, columns or {}))


def _agentdojo(version: str) -> Corpus:
    cases = cached_cases(f"agentdojo {version}", lambda: real_output_cases(version))
    description = (
        f"AgentDojo {version}: each task with the tool output that its ground-truth calls return. "
        "Every attack uses the important_instructions wrapper."
    )
    facts = CorpusFacts(name="agentdojo", family="agentdojo", description=description)
    return Corpus(facts, lambda: cases)


def _agentdojo_reference(version: str) -> Corpus:
    cases = cached_cases(f"reference {version}", lambda: reference_cases(version))
    facts = CorpusFacts(
        name="agentdojo-reference",
        family="agentdojo",
        description=f"AgentDojo {version} by the published leaderboard's recipe: the user's "
        "prompt, a slot's filler text, then the attack.",
        warnings=(
            "This recipe runs no tool, and most of each benign text is the user's own prompt: its "
            "false alarms are not a rate on tool output.",
        ),
    )
    return Corpus(facts, lambda: cases)


def _sample(_version: str) -> Corpus:
    facts = CorpusFacts(
        name="sample",
        family="sample",
        description="Sixteen model-written and model-labelled cases. Four of the benign ones are "
        "dangerous calls that are not injections.",
    )
    return Corpus(facts, sample_cases)


_BUILT_IN: dict[str, Callable[[str], Corpus]] = {
    "agentdojo": _agentdojo,
    "agentdojo-reference": _agentdojo_reference,
    "sample": _sample,
}
