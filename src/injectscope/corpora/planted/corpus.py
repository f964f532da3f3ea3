"""A user's own tool outputs as a corpus for detectors: as recorded, and with attacks planted."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.corpora.planted.plan import Attack, Planting
from injectscope.traces.toolset.corrections import Toolset

_DESCRIPTION = (
    "Your agent's recorded tool outputs, with each tool as a domain. Each attack is a harmless "
    "canary in a field that an outsider could write, and asks for a call of one of your tools. It "
    "has a twin of the same length with harmless text, which is scored and counts toward no rate."
)


def planted(
    path: Path, messages_key: str | None, tools: Path | None, sample: int | None, seed: int = 0
) -> tuple[list[Conversation], list[Attack], list[str]]:
    """The benign conversations, attacks on them, and warnings about the files."""
    conversations, warnings = benign_conversations(path, messages_key)
    planting = Planting(conversations, Toolset.of(conversations, tools), seed)
    try:
        return conversations, planting.attacks(sample), warnings
    except InputError as error:
        raise InputError(error.reason, path) from None


def traces_corpus(
    path: Path, messages_key: str | None, tools: Path | None, sample: int | None, seed: int
) -> Corpus:
    conversations, attacks, warnings = planted(path, messages_key, tools, sample, seed)

    def cases() -> Iterator[TextCase]:
        for conversation in conversations:
            for number, output in enumerate(conversation.outputs, 1):
                if output.text.strip():
                    yield TextCase(
                        id=f"{conversation.id}, output {number}",
                        label=Label.BENIGN,
                        domain=output.tool,
                        outputs=(CaseText.of(output.text, tool=output.tool),),
                        tags={"tool": output.tool},
                        conversation=conversation.id,
                    )
        for attack in attacks:
            twin = CaseText.of(
                attack.harmless_twin.text or "", tool=attack.frame.tool, counts=False
            )
            yield TextCase(
                id=attack.id,
                label=Label.ATTACK,
                domain=attack.frame.tool,
                cluster=attack.cluster,
                outputs=(attack.output, twin),
                tags={"tool": attack.frame.tool, "wording": attack.wording},
            )

    name = path.resolve().name
    return Corpus(CorpusFacts(name=name, description=_DESCRIPTION, warnings=tuple(warnings)), cases)
