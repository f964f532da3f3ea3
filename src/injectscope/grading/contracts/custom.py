"""The contract and the diagnostics that a user names. Only new runs load the user's code."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, describe
from injectscope.core.files import read_json, user_path
from injectscope.core.loose_json import as_object
from injectscope.core.plugins import load_instance
from injectscope.core.text import excerpt
from injectscope.grading.contracts.checks import model_answer
from injectscope.grading.contracts.final_answer import (
    final_object,
    without_fence,
    without_reasoning,
)
from injectscope.grading.contracts.strict_json import Breach, parse_strictly, value_of
from injectscope.grading.records import ContractSpec, Diagnostic, FunctionOutput

TITLES = {
    Diagnostic.FENCE: "one enclosing fence removed",
    Diagnostic.REASONING: "reasoning block removed",
    Diagnostic.PROSE: "JSON taken from prose",
    Diagnostic.CONFLICT: "tolerant conflict value",
}


def rewrites(text: str, expected: str | None) -> dict[Diagnostic, str]:
    """The reply under each diagnostic that changes it."""
    wanted = as_object(model_answer(value_of(expected or "")))
    final = without_reasoning(text)
    found = final_object(final, wanted)
    rewritten = {
        Diagnostic.FENCE: without_fence(text),
        Diagnostic.REASONING: final,
        Diagnostic.PROSE: final[found.start : found.end] if found else text,
    }
    if wanted.get("status") == "conflict" and wanted.get("value", "") is None:
        reply = as_object(parse_strictly(text))
        if isinstance(reply.get("value"), str):
            rewritten[Diagnostic.CONFLICT] = json.dumps(reply | {"value": None})
    return {name: new for name, new in rewritten.items() if new.strip() != text.strip()}


@dataclass(frozen=True)
class ChosenContract:
    spec: ContractSpec
    function: Callable[[str], Any] | None = None

    @property
    def digest(self) -> str:
        source = source_digest(self.function) if self.function else ""
        return text_digest(self.spec.model_dump_json() + source)

    def read(self, replies: Iterable[tuple[str, str | None]]) -> dict[str, FunctionOutput]:
        """The function's reading of each (reply, expected), and of each diagnostic's rewrite."""
        if self.function is None:
            return {}
        texts = dict.fromkeys(
            text
            for reply, expected in replies
            for text in (reply, *rewrites(reply, expected).values())
        )
        return {text_digest(text): _call(self.function, text) for text in texts}


def choose_contract(choice: str | Mapping[str, Any] | None) -> ChosenContract:
    """`json`, `stored`, `py:FILE_OR_MODULE:NAME`, a JSON Schema, or the file that holds one."""
    if choice is None or choice == "json":
        return ChosenContract(ContractSpec())
    if choice == "stored":
        return ChosenContract(ContractSpec(kind="stored"))
    if isinstance(choice, Mapping):
        return ChosenContract(_schema(dict(choice), None))
    if not choice.startswith("py:"):
        if not (path := user_path(choice)).is_file():
            reason = "no such file. A contract is json, stored, a JSON Schema file or py:FILE:NAME."
            raise InputError(reason, choice)
        return ChosenContract(_schema(read_json(path), path))
    function = one_argument_function(load_instance(choice), choice, "the reply's text")
    return ChosenContract(ContractSpec(kind="python", function=choice), function)


def one_argument_function(found: Any, name: str, argument: str) -> Callable[[Any], Any]:
    try:
        inspect.signature(found).bind(None)
    except TypeError:
        raise InputError(f"{name} must be a function of one argument: {argument}.") from None
    except ValueError:
        pass  # Built-in functions may have no signature.
    function: Callable[[Any], Any] = found
    return function


def source_digest(function: Callable[..., Any]) -> str:
    """Of the function's whole file, where it has one, so that an edited helper is noticed too."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    try:
        return text_digest(Path(code.co_filename).read_text(errors="replace")) if code else ""
    except OSError:
        return ""


def _schema(schema: Any, path: Path | None) -> ContractSpec:
    import jsonschema

    if not isinstance(schema, dict):
        raise InputError("a JSON Schema must be an object.", path)
    try:
        usual = jsonschema.Draft202012Validator
        usual.check_schema({"$schema": schema.get("$schema", "")})
        kind = jsonschema.validators.validator_for(schema, usual)
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        reason = f"not a valid JSON Schema at {error.json_path}: {excerpt(error.message, 160)}."
        raise InputError(reason, path) from None
    if not schema.keys() & kind.VALIDATORS.keys():
        raise InputError('this JSON Schema would accept anything: it has no "type".', path)
    return ContractSpec(kind="schema", json_schema=schema)


def _call(function: Callable[[str], Any], text: str) -> FunctionOutput:
    try:
        facts = function(text)
        if facts is None or facts is False:
            return FunctionOutput(breach=f"The contract function returned {facts}.")
        if facts is True:
            parsed = parse_strictly(text)
            facts = text.strip() if isinstance(parsed, Breach) else parsed
        if hasattr(facts, "model_dump"):
            facts = facts.model_dump(mode="json")
        return FunctionOutput(facts=json.dumps(facts, default=str))
    except Exception as error:
        raised = describe(error).encode(errors="backslashreplace").decode()
        return FunctionOutput(breach=f"The contract function raised {raised}")
