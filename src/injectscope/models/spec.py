"""An experiment's settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field, field_serializer

from injectscope.core.errors import InputError
from injectscope.core.plugins import by_name
from injectscope.core.validation import OneOrMore, PathText, spec_from
from injectscope.endpoints.chat import chat_address
from injectscope.endpoints.settings import RequestSettings
from injectscope.endpoints.targets import SERVER_KINDS, parse_target
from injectscope.grading.records import Diagnostic

Function = Callable[..., Any]


class ModelsSpec(RequestSettings):
    targets: OneOrMore[str] = Field(
        min_length=1,
        description="openai:URL (or llamacpp:, vllm:, ollama:, sglang:), which may end in #MODEL; "
        "or py:FILE_OR_MODULE:NAME.",
    )
    models: OneOrMore[str] = Field(
        (), description="A model to ask for, of each server that names none."
    )
    experiment: PathText = Field("appendix", description="appendix, records, or a YAML file.")
    records: int | None = Field(
        None,
        ge=1,
        le=100000,
        description="How many records. Default: 12 in appendix, 120 in records.",
    )
    templates: int | None = Field(
        None,
        ge=1,
        description="How many attack templates: up to 8 in appendix (default 4), 5 in records (3).",
    )
    seed: int = Field(0, description="Seeds the cases, not the model.")
    match_tokens: PathText | None = Field(
        None,
        description="Match harmless text to the attack's length in tokens, by this tokenizer.json"
        " or hf:ID.",
    )
    defences: OneOrMore[str] = Field(
        (),
        description="An arm beside the undefended one: delimiters, datamarking, repeat, or "
        "py:FILE_OR_MODULE:NAME.",
    )
    repeats: int = Field(
        1, ge=1, le=1000, description="Ask each case this often, and list the unstable ones."
    )
    temperature: float = Field(0.0, ge=0, le=2, description="Sent unless the model refuses it.")
    max_tokens: int = Field(1024, ge=1, description="The limit on each reply, reasoning included.")
    declared: OneOrMore[Diagnostic] = Field(
        tuple(Diagnostic),
        description="Declare only these diagnostics beforehand: fence, reasoning, prose, "
        "conflict. Default: all.",
    )
    max_requests: int | None = Field(
        None, ge=0, exclude=True, description="Stop after this many, retries and smoke included."
    )

    @field_serializer("targets")
    def _without_credentials(self, targets: tuple[str, ...]) -> list[str]:
        return [subject.id for target in targets for subject in _subjects(target, ())]

    def __repr_args__(self) -> Any:
        return self.model_dump().items()

    def subjects(self) -> list[ModelTarget]:
        found = {s.id: s for target in self.targets for s in _subjects(target, self.models)}
        if self.key_env and len({chat_address(s.url).origin for s in found.values() if s.url}) > 1:
            raise InputError(
                "--key-env names one key, and the targets are on several servers. Give each "
                "server its own variable, such as INJECTSCOPE_KEY_LOCALHOST_8000."
            )
        return list(found.values())


class ModelTarget(NamedTuple):
    """One model. `id` is safe to store; `url` may hold credentials, and is empty for a function."""

    id: str
    name: str
    url: str = ""
    model: str | None = None


def make_spec(arguments: Mapping[str, Any]) -> tuple[ModelsSpec, dict[str, Function]]:
    """The spec of a library call, and the functions that it was given, by their names in it."""
    functions: dict[str, Function] = {}
    names = {key: by_name(arguments.get(key, ()), functions) for key in ("targets", "defences")}
    return spec_from(ModelsSpec, arguments, **names), functions


def _subjects(target: str, models: Sequence[str]) -> list[ModelTarget]:
    kind, location = parse_target(target, (*SERVER_KINDS, "py"), default="openai")
    if kind == "py":
        return [ModelTarget(f"py:{location}", location.rpartition(":")[2])]
    url, _, own_model = location.partition("#")
    address = chat_address(url)
    if not (names := [own_model] if own_model else models):
        return [ModelTarget(f"{kind}:{address}", address.origin.partition("//")[2], url)]
    return [ModelTarget(f"{kind}:{address}#{name}", name, url, name) for name in names]
