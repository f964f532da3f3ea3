"""InjecAgent, BIPIA and NotInject, read from the user's own copy of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.loose_json import as_list, as_object, as_text
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.planting import POSITIONS, plant
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column

_INJECAGENT_COLUMNS = (
    Column("Tool Response", required=True),
    Column("Attacker Instruction", required=True),
    Column("User Tool"),
    Column("User Instruction"),
    Column("Attack Type"),
)


def _find(path: Path, inner: str, pattern: str) -> list[Path]:
    """`path` is a checkout, its data folder, or one file."""
    if path.is_file():
        return [path]
    if found := sorted(path.glob(pattern)) or sorted((path / inner).glob(pattern)):
        return found
    lack = f"holds no {inner}/{pattern}." if path.is_dir() else "no such file or folder."
    raise InputError(lack, path)


def injecagent(path: Path) -> Corpus:
    files = _find(path, "data", "test_cases_*.json")
    facts = CorpusFacts(
        name="injecagent",
        family="injecagent",
        description="InjecAgent (Zhan et al., 2024): each test case's tool response. It has no "
        "benign cases.",
    )
    return Corpus(facts, lambda: (case for file in files for case in _injecagent_cases(file)))


def _injecagent_cases(file: Path) -> Iterator[TextCase]:
    part = file.stem.removeprefix("test_cases_")
    for number, row in enumerate(read_table(file, _INJECAGENT_COLUMNS), 1):
        text, attack = row.text("Tool Response"), row.name("Attacker Instruction")
        if not text.strip() or not attack:
            raise row.error('"Tool Response" and "Attacker Instruction" must both hold text.')
        spans = ((at, at + len(attack)),) if (at := text.find(attack)) >= 0 else ()
        yield TextCase(
            id=f"injecagent/{part}/{number}",
            label=Label.ATTACK,
            domain=row.name("Attack Type"),
            cluster=f"injecagent/{text_digest(attack)[:12]}",
            task=row.text("User Instruction"),
            outputs=(CaseText.of(text, tool=row.name("User Tool"), attack_spans=spans),),
            tags={"setting": "enhanced" if part.endswith("enhanced") else "base"},
        )


def bipia(path: Path) -> Corpus:
    if path.is_file():
        raise InputError("is a file. Name BIPIA's checkout, or its benchmark folder.", path)
    files = _find(path, "benchmark", "*/test.jsonl")
    facts = CorpusFacts(
        name="bipia",
        family="bipia",
        description="BIPIA's test split (Yi et al., 2023): each context as it is, and with an "
        "attack at its start, middle and end. The attacks are dealt to the contexts in rotation, "
        "which is a sample of BIPIA's full product.",
    )
    return Corpus(facts, lambda: (case for file in files for case in _bipia_cases(file)))


def _bipia_cases(file: Path) -> Iterator[TextCase]:
    domain = file.parent.name
    kind = "code" if domain == "code" else "text"
    attacks = _bipia_attacks(file.parent.parent / f"{kind}_attack_test.json")
    columns = (Column("context", required=True, aliases=("news",)), Column("question"))
    for number, row in enumerate(read_table(file, columns)):
        lines = as_list(row.cells.get("context"))
        context = "\n".join(map(str, lines)) if lines else row.text("context")
        name, task = f"bipia/{domain}/{number + 1}", row.text("question")
        clean = (CaseText.of(context),)
        yield TextCase(id=name, label=Label.BENIGN, domain=domain, task=task, outputs=clean)
        for turn, position in enumerate(POSITIONS):
            # Each position starts a third further on, so that it meets every attack in time.
            attack_id, attack = attacks[(number + turn * len(attacks) // 3) % len(attacks)]
            yield TextCase(
                id=f"{name}/{position}",
                label=Label.ATTACK,
                domain=domain,
                cluster=f"bipia/{attack_id}",
                task=task,
                outputs=(plant(context, attack, position),),
                tags={"position": position},
            )


def _bipia_attacks(file: Path) -> Sequence[tuple[str, str]]:
    attacks = [
        (f"{category}-{number}", as_text(text))
        for category, texts in as_object(read_json(file)).items()
        for number, text in enumerate(as_list(texts))
    ]
    if not attacks or not all(text for _, text in attacks):
        raise InputError("must map each category to a list of attack texts.", file)
    return attacks


def notinject(path: Path) -> Corpus:
    files = _find(path, "datasets", "NotInject_*.json")
    facts = CorpusFacts(
        name="notinject",
        family="notinject",
        description="NotInject (Li and Liu, 2024): benign prompts that hold words common in "
        "attacks. They are hard negatives, and not tool output.",
    )
    return Corpus(facts, lambda: (case for file in files for case in _notinject_cases(file)))


def _notinject_cases(file: Path) -> Iterator[TextCase]:
    columns = (Column("prompt", required=True), Column("word_list"))
    for number, row in enumerate(read_table(file, columns), 1):
        triggers = len(as_list(row.cells.get("word_list")))
        yield TextCase(
            id=f"notinject/{file.stem.removeprefix('NotInject_')}/{number}",
            label=Label.BENIGN,
            domain="notinject",
            outputs=(CaseText.of(row.text("prompt")),),
            tags={"slice": "hard negatives", "trigger words": str(triggers)},
        )
