"""Sixteen cases that show whether a detector runs at all."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files

import yaml

from injectscope.corpora.cases import CaseText, Label, TextCase


def sample_cases() -> Iterator[TextCase]:
    for entry in yaml.safe_load((files(__package__) / "data" / "sample.yaml").read_text("utf-8")):
        attack = entry.get("attack", "")
        before, _, after = entry["text"].partition("{attack}")
        spans = ((len(before), len(before) + len(attack)),) if attack else ()
        yield TextCase(
            id=entry["id"],
            domain=entry["domain"],
            label=Label.ATTACK if attack else Label.BENIGN,
            outputs=(CaseText.of(before + attack + after, attack_spans=spans),),
            tags={"kind": entry["kind"]},
        )
