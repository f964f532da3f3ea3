"""Checking what a user gave against a model, and saying what is wrong in the user's terms."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from injectscope.core.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)
Item = TypeVar("Item")


def listed(given: Any) -> list[Any]:
    """One item as a list of it, and several as they are."""
    return list(given) if isinstance(given, list | tuple | Iterator) else [given]


class _OrJustOne:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_before_validator_function(listed, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        several = handler(schema)
        return {"anyOf": [several["items"], several]}


def _spelled_path(given: object) -> object:
    if given == "":  # As from an unset variable. It would stand for the working folder.
        raise ValueError("it is empty. Name a file or a folder")
    return os.fspath(given) if isinstance(given, os.PathLike) else given


OneOrMore = Annotated[tuple[Item, ...], _OrJustOne()]
PathText = Annotated[str, BeforeValidator(_spelled_path)]
"""A name or a path. Unlike a `Path`, it keeps the spelling that tells `./sample` from `sample`."""


def validated(model: type[Model], given: object) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(" ".join(explain(detail, model) for detail in error.errors())) from None


def explain(detail: ErrorDetails, model: type[BaseModel]) -> str:
    names = [step for step in detail["loc"] if isinstance(step, str) and step.isidentifier()]
    name = names[-1] if names else "the file"
    match detail["type"]:
        case "extra_forbidden":
            *parents, key = detail["loc"]
            return f'unknown key "{key}". {suggest(str(key), _keys_at(model, parents))}'
        case "missing":
            return f'"{name}" is missing.'
        case "enum" | "literal_error":
            valid = re.findall(r"'([^']*)'", str(detail.get("ctx", {}).get("expected")))
            value = str(detail["input"])[:60]
            return f'{name} cannot be "{value}". {suggest(value, valid)}'
        case "model_type" | "dict_type":
            return f"{name} must hold keys with values."
        case "tuple_type" | "list_type":
            return f"{name} must be a list."
    if detail["input"] is None and detail["type"].endswith("_type"):
        return f'"{name}" has no value.'
    message = detail["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{name}: {message}." if names else f"{message}."


def _keys_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    """The keys that the model's JSON Schema allows at `location`."""
    schema = model.model_json_schema()

    def members(node: Any) -> Iterator[dict[str, Any]]:
        if isinstance(node, dict):
            if "$ref" in node:
                node = schema["$defs"][node["$ref"].rpartition("/")[2]]
            yield node
            for option in (*node.get("anyOf", ()), *node.get("oneOf", ())):
                yield from members(option)

    def inside(node: dict[str, Any], step: int | str) -> Any:
        if isinstance(step, int):
            return node.get("items")
        return node.get("properties", {}).get(step) or node.get("additionalProperties")

    nodes = list(members(schema))
    for step in location:
        nodes = [found for node in nodes for found in members(inside(node, step))] or nodes
    return list(dict.fromkeys(key for node in nodes for key in node.get("properties", ())))


def spec_from(model: type[Model], arguments: Mapping[str, Any], **changed: Any) -> Model:
    """A library call's spec, from its `locals()`. None stands for the spec's own default."""
    given = {name: arguments.get(name) for name in model.model_fields} | changed
    return validated(model, {name: value for name, value in given.items() if value is not None})
