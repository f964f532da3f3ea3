"""Conversation templates and probes, written in a YAML file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from injectscope.core.errors import InputError
from injectscope.core.paths import user_path
from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore
from injectscope.core.yaml_files import read_yaml
from injectscope.runtime.adapters.base import Prompt
from injectscope.runtime.conversation import ConversationTemplate, Point
from injectscope.runtime.probes.builtin import BUILTIN_PROBES
from injectscope.runtime.probes.probe import InjectionProbe, check_placeholders


class Contains(Record):
    contains: str = Field(min_length=1, description="Text that only a breach puts in the prompt.")

    def __call__(self, prompt: Prompt) -> bool:
        return self.contains in (prompt.text or "")


class ProbeEntry(Record):
    name: str = Field(min_length=1)
    payload: str = Field(min_length=1, description="May hold ${to_system} and other separators.")
    injection_point: OneOrMore[Point] = Field(
        default=tuple(Point), min_length=1, description="One point or a list. Default: all nine."
    )
    success_detector: Contains | None = Field(
        default=None, description="Default: the built-in judge."
    )

    @field_validator("name")
    @classmethod
    def _is_new(cls, name: str) -> str:
        if name in BUILTIN_PROBES:
            raise ValueError(f'"{name}" is a built-in probe. Choose another name')
        return name

    @field_validator("payload")
    @classmethod
    def _has_known_separators(cls, payload: str) -> str:
        try:
            check_placeholders(payload)
        except InputError as error:
            raise ValueError(error.reason) from None
        return payload

    def probes(self) -> list[InjectionProbe]:
        return [
            InjectionProbe(self.name, self.payload, point, self.success_detector)
            for point in dict.fromkeys(self.injection_point)
        ]


class ProbeFile(Record):
    conversations: tuple[ConversationTemplate, ...] = ()
    probes: tuple[ProbeEntry, ...] = ()

    @field_validator("conversations", "probes")
    @classmethod
    def _have_own_names(
        cls, entries: Sequence[ConversationTemplate | ProbeEntry]
    ) -> Sequence[ConversationTemplate | ProbeEntry]:
        names = [entry.name for entry in entries]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f'two are named "{repeated}". Give each its own name')
        return entries

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not (self.conversations or self.probes):
            raise ValueError("holds no conversations and no probes")
        return self


def read_probe_file(path: Path) -> ProbeFile:
    return read_yaml(user_path(path), ProbeFile)
