"""The Agent Trajectory Interchange Format: steps that hold both their calls and the results."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from injectscope.core.conversation import Conversation, Gap, Role
from injectscope.core.loose_json import as_list, as_objects, as_text, dig, first_given, spelled
from injectscope.protocols.builder import ConversationBuilder, output_content, read_content
from injectscope.traces.format import TraceFormat, TraceRecord

_WRITTEN_CALL = re.compile(r"<function=([\w.-]+)>")
_WRITTEN_ARGUMENT = re.compile(r"<parameter=(\w+)>(.*?)(?:</parameter>|\Z)", re.DOTALL)


class AtifFormat(TraceFormat):
    name = "atif"

    def owns(self, record: TraceRecord) -> bool:
        return as_text(dig(record.value, "schema_version")).startswith("ATIF")

    def read(self, record: TraceRecord, prompter: Role = Role.USER) -> Iterator[Conversation]:
        """The run, and each sub-agent's in it."""
        run, builder = record.value, ConversationBuilder(keep_orphans=record.keep_orphans)
        builder.model = as_text(dig(run, "agent", "model_name"))
        builder.offer(dig(run, "agent", "tool_definitions"))
        for step in builder.each(as_list(run.get("steps"))):
            _add_step(step, Role.AGENT if dig(step, "extra", "is_sidechain") else prompter, builder)
        if builder.entries:
            yield builder.finish(
                self.name, id=as_text(first_given(run, "trajectory_id", "session_id"))
            )
        for inner in as_objects(run.get("subagent_trajectories")):
            yield from self.read(TraceRecord(inner), Role.AGENT)


def _add_step(step: dict[str, Any], prompter: Role, builder: ConversationBuilder) -> None:
    source, message = as_text(step.get("source")), step.get("message") or []
    roles = {"system": Role.SYSTEM, "user": prompter, "agent": Role.ASSISTANT}
    if source not in roles:
        raise builder.fault(f'has the unknown source "{source:.40}".')
    calls, results = (
        as_list(step.get("tool_calls")),
        as_objects(dig(step, "observation", "results")),
    )
    builder.model = as_text(step.get("model_name")) or builder.model
    if step.get("is_copied_context"):  # From an earlier file, which counts its calls.
        builder.gaps.add(Gap.HISTORY)
        roles["user"], calls, results = (
            Role.CONTEXT,
            [],
            [r | {"source_call_id": None} for r in results],
        )
    elif source == "agent" and not calls:  # The action may be the message itself.
        if written := _WRITTEN_CALL.search(as_text(message)):
            calls = [
                {
                    "function_name": written[1],
                    "arguments": dict(_WRITTEN_ARGUMENT.findall(written.string)),
                }
            ]
        elif results:
            calls, message = [{"function_name": "action", "arguments": {"command": message}}], []
    read_content(message, roles[source], builder)
    for call in calls:
        builder.call(*(dig(call, key) for key in ("tool_call_id", "function_name", "arguments")))
    for number, result in enumerate(results):
        content = output_content(result.get("content"), builder)
        if (id := result.get("source_call_id")) or number < len(calls):
            builder.output(id, content)
        elif content:
            builder.say(Role.CONTEXT, spelled(content))
