"""What is known of an agent's tools, from its policy and from any traces or tool list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation, Role, ToolSchema
from injectscope.core.loose_json import as_list, as_object
from injectscope.gate.compiling import arguments_named
from injectscope.gate.labels import USER, Effect, Kind, ToolLabel
from injectscope.gate.names import fits, is_glob, tools_in
from injectscope.gate.policy import Policy
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.guesses import plain_schema

REPLY, PUBLIC = "(reply)", f"({Role.USER})"
_TYPES = {"integer": "number", "array": "list", "string": "text"}


class Parameter(NamedTuple):
    type: str = "any"
    """As a policy declares it."""
    is_required: bool = False


@dataclass(frozen=True)
class AgentTool:
    name: str
    label: ToolLabel
    is_guessed: bool
    """The policy has no label for it."""
    parameters: dict[str, Parameter]
    has_schema: bool
    """It takes no other argument."""
    is_hosted: bool = False
    only_reads: bool = False
    is_offered: bool = True
    """False where a tool list was given, and lacks it."""

    @cached_property
    def acts(self) -> bool:
        return not self.only_reads or self.label.all_readers != (USER,)

    @cached_property
    def targets(self) -> dict[str, Kind]:
        return {name: kind for name, kind in self.label.targets.items() if name != "*"}


def tools_of(policy: Policy | None, conversations: Sequence[Conversation]) -> dict[str, AgentTool]:
    """A dispatcher is left out, since its calls are judged as those of the tools that it names."""
    schemas = {schema.name: schema for each in conversations for schema in each.tools}
    calls = [call for each in conversations for call in each.calls]
    seen = {*schemas, *(call.call.tool for call in calls)}
    named = list(_names_in(policy, seen)) if policy else []
    unseen = tuple(_schema_from(policy, name) for name in named if policy and name not in seen)
    names = dict.fromkeys([*named, *schemas, *(call.call.tool for call in calls)])
    is_labelled = policy is not None and all(map(policy.labels.get, names))
    profiles = (
        {} if is_labelled else Toolset.of([*conversations, Conversation(tools=unseen)]).profiles
    )
    is_complete = bool(schemas) and not (policy and policy.labels.dispatches)
    hosted, tools = {call.call.tool for call in calls if call.hosted}, {}
    for name in names:
        own = policy.labels.get(name) if policy else None
        guess = own or (profiles[name].label if name in profiles else ToolLabel.model_construct())
        if not guess.dispatch:
            parameters = _parameters(policy, name, schemas.get(name))
            has_schema = name in schemas and "properties" in schemas[name].parameters
            label = own or _as_the_policy_sees(policy, name, guess)
            reads = guess.effect is Effect.READ
            tools[name] = AgentTool(
                name,
                label,
                not own,
                parameters,
                has_schema,
                name in hosted,
                reads,
                name in seen or not is_complete,
            )
    return tools


def _names_in(policy: Policy, seen: set[str]) -> Iterator[str]:
    """With a name made up for each glob that no known tool fits."""
    written = [*policy.tools, *policy.arguments]
    written += [name for rule in policy.rules for name in (*rule.tool, *rule.after)]
    plain = {name for name in written if not is_glob(name) and not name.startswith("(")}
    for name in dict.fromkeys(written):
        if name in plain:
            yield name
        elif is_glob(name) and not any(fits([name], tool) for tool in plain | seen):
            yield example_of(name, "another_tool" if name == "*" else "other")


def example_of(glob: str, word: str) -> str:
    return glob.replace("[_]", "_").replace("**", "*").replace("*", word).replace("?", "x")


def _schema_from(policy: Policy, tool: str) -> ToolSchema:
    tested = (
        n for rule in policy.rules if tool in rule.tool for n in sorted(arguments_named(rule))
    )
    names = [*policy.arguments.get(tool, ()), *(name.partition(".")[0] for name in tested)]
    return ToolSchema(name=tool, parameters={"properties": {name: {} for name in names}})


def _as_the_policy_sees(policy: Policy | None, tool: str, guess: ToolLabel) -> ToolLabel:
    """Beside labels, the gate takes the cautious value. Without any, `untrusted` says the most."""
    changes: dict[str, Any] = {}
    if policy and policy.labels.by_name:
        changes = {"untrusted": None, "trusted": (), "private": (USER,), "place": ()}
    elif policy and policy.untrusted and not policy.trust.is_untrusted(tool, "(any other)"):
        own = (field for field in policy.untrusted if fits(tools_in(field)[1:], tool))
        changes = {
            "untrusted": tuple(field.removeprefix(f"{tool}.") for field in own),
            "trusted": (),
        }
    elif policy and policy.untrusted:
        changes = {"untrusted": None, "trusted": ()}
    return guess.model_copy(update=changes)


def _parameters(
    policy: Policy | None, tool: str, schema: ToolSchema | None
) -> dict[str, Parameter]:
    if policy and tool in policy.arguments:
        declared = policy.arguments[tool].items()
        return {name: Parameter(kind.rstrip("?"), "?" not in kind) for name, kind in declared}
    parameters = schema.parameters if schema else {}
    required, found = as_list(parameters.get("required")), {}
    for name, given in as_object(parameters.get("properties")).items():
        kind = str(plain_schema(as_object(given)).get("type") or "any")
        found[name] = Parameter(_TYPES.get(kind, kind), name in required)
    return found
