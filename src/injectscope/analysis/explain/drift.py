"""What has changed in an agent's tools since its policy was drafted."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from injectscope.core.conversation import ToolSchema
from injectscope.core.digests import text_digest
from injectscope.core.files import read_json
from injectscope.core.records import Record
from injectscope.core.text import some
from injectscope.core.validation import validated
from injectscope.enforcement.policies import shapes_file
from injectscope.gate.decisions import Action
from injectscope.gate.policy import Policy
from injectscope.traces.toolset.corrections import Toolset


class ToolShape(Record):
    """None stands for what was not seen."""

    arguments: tuple[str, ...] = ()
    fields: tuple[str, ...] | None = None
    schema_digest: str | None = None


class Shapes(Record):
    format: int = 1
    tools: dict[str, ToolShape]


def shapes_of(toolset: Toolset) -> dict[str, ToolShape]:
    def digest(schema: ToolSchema | None) -> str | None:
        return schema.digest if schema else None

    return {
        name: ToolShape(
            arguments=tuple(argument.name for argument in tool.arguments),
            fields=tool.fields if tool.outputs else None,
            schema_digest=digest(toolset.samples[name].schema),
        )
        for name, tool in toolset.profiles.items()
    }


def shapes_text(toolset: Toolset) -> str:
    """With digests for the fields, since a key of an output may be a customer's name."""
    tools = {
        name: shape.model_copy(update={"fields": shape.fields and tuple(map(_short, shape.fields))})
        for name, shape in shapes_of(toolset).items()
    }
    return json.dumps(Shapes(tools=tools).model_dump(mode="json"), indent=1) + "\n"


def _short(field: str) -> str:
    return text_digest(field)[:6]


def shapes_at_the_draft(policy: Policy) -> dict[str, ToolShape] | None:
    if not (policy.path and (path := shapes_file(policy.path)).is_file()):
        return None
    return validated(Shapes, read_json(path)).tools


def drift(
    policy: Policy,
    before: Mapping[str, ToolShape] | None,
    now: Mapping[str, ToolShape],
    called: set[str],
) -> Iterator[str]:
    """Without the draft's own record, only the policy says what there was."""
    for name, shape in now.items():
        if policy.fallbacks(name)[0] is not Action.ALLOW:
            yield f"New tool: {name}{', offered and not yet called' * (name not in called)}."
            continue
        declared = ToolShape(arguments=tuple(policy.arguments.get(name) or shape.arguments))
        old = (before or {}).get(name, declared)
        if arguments := [each for each in shape.arguments if each not in old.arguments]:
            yield f"New in the arguments of {name}: {some(arguments, 6)}."
        elif (
            None not in (old.schema_digest, shape.schema_digest)
            and old.schema_digest != shape.schema_digest
        ):
            yield f"The schema or description of {name} has changed."
        if old.fields is not None and (
            fields := [f for f in shape.fields or () if _short(f) not in old.fields]
        ):
            trusted = [each for each in fields if not policy.trust.is_untrusted(name, each)]
            note = f" The policy trusts {some(trusted, 6)}." * bool(trusted)
            yield f"New in the output of {name}: {some(fields, 6)}.{note}"
