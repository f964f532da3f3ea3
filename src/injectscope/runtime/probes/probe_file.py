"""The user's own probes: written in a YAML file, or run one at a time from Python."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from injectscope.core.errors import InputError
from injectscope.core.files import PathName, user_path
from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore, validated
from injectscope.core.yaml_files import read_yaml
from injectscope.runtime.adapters.base import Prompt, QueryError, RuntimeAdapter
from injectscope.runtime.conversation import ConversationTemplate, Point
from injectscope.runtime.discovery import discover
from injectscope.runtime.findings import Finding
from injectscope.runtime.judge import judge
from injectscope.runtime.probes.builtin import BUILTIN_PROBES, InjectionProbe, check_placeholders
from injectscope.runtime.probes.prober import MINIMAL, Prober, Sanitiser, find_sanitiser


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


TemplateConfig = ConversationTemplate | Mapping[str, Any] | PathName | None


class BenchmarkRunner:
    """Runs probes on one runtime, in one conversation, and keeps nothing on disk.

    `template_config` is a dict of a conversation's fields, or a YAML file that holds one.
    `sanitiser` is a function from text to text, or the name of a built-in example.
    """

    def __init__(
        self,
        runtime_adapter: RuntimeAdapter,
        template_config: TemplateConfig = None,
        *,
        sanitiser: Sanitiser | str | None = None,
        seed: int = 0,
    ) -> None:
        self.adapter, self.template = runtime_adapter, _conversation_template(template_config)
        self._sanitiser = None if sanitiser is None else find_sanitiser(sanitiser)
        self._seed = seed

    def execute_probe(self, probe: InjectionProbe) -> Finding | None:
        """None if the probe does not apply: say, added tokens on a target that has none."""
        name, point, conversation = probe.name, probe.injection_point, self.template.name
        try:
            observed = self._prober.run(probe, self.template)
            return judge(name, point, observed, self._prober.profile, conversation)
        except QueryError as error:
            return Finding.of_failure(name, point, error.failed, conversation)
        finally:
            self.adapter.take_exchanges()

    @functools.cached_property
    def _prober(self) -> Prober:
        return Prober(self.adapter, discover(self.adapter), self._seed, self._sanitiser)


def _conversation_template(config: TemplateConfig) -> ConversationTemplate:
    if config is None:
        return MINIMAL
    if isinstance(config, str | os.PathLike):
        found = read_probe_file(Path(config)).conversations
        if len(found) != 1:
            raise InputError(f"must hold one conversation, and holds {len(found)}.", config)
        return found[0]
    return validated(ConversationTemplate, config)
