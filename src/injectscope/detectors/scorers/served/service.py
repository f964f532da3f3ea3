"""The description of a service: a YAML file, or `KIND:URL#key=value` on the command line."""

from __future__ import annotations

from typing import Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import (
    Field,
    FiniteFloat,
    JsonValue,
    field_validator,
    model_validator,
)

from injectscope.core.errors import InputError
from injectscope.core.paths import user_path
from injectscope.core.records import Record
from injectscope.core.validation import OneOrMore, validated
from injectscope.core.yaml_files import read_yaml
from injectscope.detectors.scorers.settings import ClassifierSettings
from injectscope.endpoints.targets import Address

SCHEMES = ("tei", "vllm", "azure", "lakera", "chat", "service")
PLACEHOLDER = "{text}"
_LAKERA = "https://api.lakera.ai"
_ONLY_FOR = {
    "model": ("vllm", "chat"),
    "attack_label": ("tei", "vllm"),
    "project_id": ("lakera",),
    "threshold": ("tei", "vllm", "http"),
    **dict.fromkeys(("request", "score", "verdict", "attack", "benign", "require"), ("http",)),
}


class Service(Record):
    type: Literal["http", "tei", "vllm", "azure", "lakera", "chat"] = "http"
    url: str
    name: str = ""
    model: str | None = None
    attack_label: OneOrMore[str] = ()
    project_id: str | None = None
    threshold: FiniteFloat = 0.5
    revision: str = ""
    """The user's word that the service does not change. Only then are its scores cached."""
    window_characters: int | None = Field(None, ge=64)
    key_variable: str | None = None
    key_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    concurrency: int = Field(4, ge=1, le=256)
    timeout: float = Field(60, gt=0, le=3600)
    retries: int = Field(4, ge=0, le=20)

    request: JsonValue = None
    score: str | None = None
    verdict: str | None = None
    attack: OneOrMore[JsonValue] = (True,)
    benign: OneOrMore[JsonValue] = (False,)
    require: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("attack_label", "revision", "model", mode="before")
    @classmethod
    def _numbers_as_names(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [str(item) for item in value]
        return str(value) if isinstance(value, int | float) else value

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str) -> str:
        """A detector's name and settings are stored, so a key may not be part of them."""
        try:
            address = Address.parse(url)
        except InputError as error:
            raise ValueError(error.reason) from None
        if address.login or address.secret_query:
            raise ValueError("it holds a credential. Export the key, and name it in key_variable")
        return url

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for name in sorted(self.model_fields_set):
            if self.type not in _ONLY_FOR.get(name, (self.type,)):
                raise ValueError(f"{name} does not apply to a service of type {self.type}")
        if self.type == "http" and fill(self.request, "") == self.request:
            raise ValueError(f'request must hold "{PLACEHOLDER}", in quotes, where the text goes')
        if self.type == "http" and (self.score is None) == (self.verdict is None):
            raise ValueError("Give either score or verdict: the path of that field in the reply")
        return self


def fill(template: JsonValue, text: str) -> JsonValue:
    if isinstance(template, dict):
        return {key: fill(value, text) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(value, text) for value in template]
    return template.replace(PLACEHOLDER, text) if isinstance(template, str) else template


def read_service(reference: str, settings: ClassifierSettings) -> Service:
    scheme, _, location = reference.partition(":")
    if scheme == "service" and location:
        return read_yaml(user_path(location), Service)
    target, _, options = reference.partition("#")
    scheme, _, url = target.partition(":")
    if not url and scheme != "lakera":
        raise InputError(f'"{scheme}:" needs a location after the colon.')
    fields: dict[str, Any] = {"type": scheme, "url": url or _LAKERA}
    if settings.attack_label and scheme in _ONLY_FOR["attack_label"]:
        fields["attack_label"] = settings.attack_label
    return validated(Service, fields | dict(parse_qsl(options, keep_blank_values=True)))
