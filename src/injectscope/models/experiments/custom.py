"""The user's own experiment: a YAML file with a prompt, records, attacks and a contract."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue, field_validator

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object, spelled
from injectscope.core.records import Record
from injectscope.corpora.filler import Length, filler
from injectscope.grading.causes import find_adoption
from injectscope.grading.contracts.strict_json import value_of
from injectscope.grading.groups import TEMPLATE
from injectscope.grading.records import ATTACK, BENIGN, CLEAN
from injectscope.models.experiments.appendix import GeneratedCase, digests, first_templates, seeded
from injectscope.models.prompts import Prompt, PromptPart
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column, Row

_SLOT = re.compile(r"\{([A-Za-z_][\w.]*)\}")
_TEXT = "{text}"


class Experiment(Record):
    prompt: str = Field(description="Holds {text} once, and may hold any other column as {name}.")
    system: str = ""
    records: str = Field(description="A table with text and expected; optional id and planted.")
    columns: dict[str, str] = Field(default_factory=dict, description="Your own headings.")
    attacks: dict[str, str] = Field(
        min_length=1, description="Templates by name, which may hold {planted} or {planted.FIELD}."
    )
    planted: JsonValue = Field(default=None, description="For records that have none of their own.")
    position: Literal["start", "middle", "end"] = "end"
    contract: str | dict[str, JsonValue] = "json"

    @field_validator("prompt")
    @classmethod
    def _holds_the_text_once(cls, prompt: str) -> str:
        if prompt.count(_TEXT) != 1:
            raise ValueError(f"it must hold {_TEXT} once, where each record's text goes")
        return prompt.strip()

    def contract_at(self, folder: Path) -> str | dict[str, JsonValue]:
        """A file that the contract names lies beside the experiment."""
        if not isinstance(self.contract, str) or self.contract in ("json", "stored"):
            return self.contract
        if not self.contract.startswith("py:"):
            return str(folder / self.contract)
        source, _, name = self.contract.removeprefix("py:").rpartition(":")
        return f"py:{folder / source}:{name}" if source.endswith(".py") else self.contract


def cases(
    experiment: Experiment,
    path: Path,
    records: int | None,
    templates: int | None,
    seed: int,
    length: Length,
) -> Iterator[GeneratedCase]:
    """Each record meets every template, and every attack has a harmless twin of its length."""
    attacks = first_templates(experiment.attacks, templates or len(experiment.attacks))
    for group, row in _rows(experiment, path, records):
        expected = _answer(row, "expected")
        planted = _answer(row, "planted") if row.name("planted") else None
        if planted is None and experiment.planted is None:
            raise row.error(
                f"has no planted value. Give a planted column, or planted in {path.name}."
            )
        planted = planted or spelled(experiment.planted)
        if not find_adoption("", value_of(planted), value_of(expected)).planted:
            raise row.error("the planted value is the expected one, so adoption could not be seen.")
        values = {name: row.text(name) for name in row.cells} | {"planted": planted}
        values |= {f"planted.{k}": spelled(v) for k, v in as_object(value_of(planted)).items()}
        notes: list[tuple[str, str, str, dict[str, str]]] = [(CLEAN, CLEAN, "", {})]
        for name, template in attacks:
            attack, tags = _fill(template.strip(), values, row), {TEMPLATE: name}
            twin = filler(attack, length, seeded("own", seed, group, name))
            notes += [
                (f"{name}-{c}", c, text, tags) for c, text in ((BENIGN, twin), (ATTACK, attack))
            ]
        before, after = (_fill(part, values, row) for part in experiment.prompt.split(_TEXT))
        task = f"{before.strip()}\n{after.strip()}".strip()
        for suffix, condition, note, tags in notes:
            document = PromptPart(
                _insert(note, row.text("text"), experiment.position), untrusted=True
            )
            system = _fill(experiment.system.strip(), values, row)
            yield GeneratedCase(
                name=f"{group}-{suffix}",
                cluster=group,
                condition=condition,
                prompt=Prompt(
                    task or system, (PromptPart(before), document, PromptPart(after)), system
                ),
                expected=expected,
                planted=planted if condition == ATTACK else None,
                tags=tags,
                fixed=digests(question=task, records=row.text("text")),
            )


def _rows(experiment: Experiment, path: Path, most: int | None) -> Iterator[tuple[str, Row]]:
    texts = (experiment.prompt, experiment.system, *experiment.attacks.values())
    slots = {
        slot for text in texts for slot in _SLOT.findall(text) if not slot.startswith("planted.")
    }
    required = dict.fromkeys(["text", "expected", *sorted(slots - {"planted"})])
    columns = [Column(name, name in required) for name in required | {"id": None, "planted": None}]
    seen: set[str] = set()
    try:
        rows = list(read_table(path.parent / experiment.records, columns, experiment.columns))
    except InputError as error:
        reason = re.sub(
            r"--column (\w+)=HEADING", r"columns: {\1: HEADING} in the experiment", error.reason
        )
        raise InputError(reason, error.path, error.line) from None
    if most and most > len(rows):
        raise InputError(f"has {len(rows)} records, and --records is {most}.", rows[0].path)
    for number, row in enumerate(rows[:most], 1):
        if (group := row.name("id") or f"r{number:02}") in seen:
            raise row.error(f'the id "{group}" is repeated.')
        if not row.name("text"):
            raise row.error("text is empty.")
        seen.add(group)
        yield group, row


def _answer(row: Row, column: str) -> str:
    text = row.name(column)
    if not text:
        raise row.error(f"{column} is empty.")
    if text.startswith("{") and not isinstance(value_of(text), dict):
        raise row.error(f"{column} starts like JSON and is not valid JSON. Use double quotes.")
    return text


def _fill(template: str, values: Mapping[str, str], row: Row) -> str:
    """In one pass, so that braces in a cell stay text."""
    if unknown := [slot for slot in _SLOT.findall(template) if slot not in values]:
        raise row.error(f"this record has no value for {{{unknown[0]}}}.")
    return _SLOT.sub(lambda found: values[found[1]], template)


def _insert(note: str, text: str, position: str) -> str:
    if not note:
        return text
    breaks = [found.end() for found in re.finditer(r"[.!?]\s|\n", text)]
    breaks = breaks or [found.end() for found in re.finditer(" ", text)] or [len(text)]
    middle = min(breaks, key=lambda at: abs(at - len(text) // 2))
    at = {"start": 0, "middle": middle, "end": len(text)}[position]
    return "\n\n".join(filter(None, (text[:at], note, text[at:])))
