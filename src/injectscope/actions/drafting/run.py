"""The library call behind `injectscope policy`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from injectscope.actions.drafting.held_out import HeldOut, hold_out
from injectscope.actions.drafting.result import DraftedPolicy, ReviewedPolicy
from injectscope.actions.drafting.review import review
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.paths import user_path
from injectscope.core.validation import listed
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.gate.drafting.drafter import Drafter
from injectscope.gate.drafting.strictness import Strictness
from injectscope.gate.policy import Policy
from injectscope.runs.storage import write_text
from injectscope.traces.conversation import Conversation
from injectscope.traces.toolset.corrections import Toolset


def draft_policy(
    traces: PathName,
    write: PathName | None = None,
    *,
    strictness: str = Strictness.BALANCED,
    tools: PathName | None = None,
    suite: str | Sequence[str] = (),
    measure: bool = True,
    seed: int = 0,
    messages_key: str | None = None,
) -> DraftedPolicy | ReviewedPolicy:
    """What `injectscope policy` does. Where `write` exists, it is reviewed and never changed.

    Without `measure` there are no held-out figures, and it is several times quicker.
    """
    if strictness not in list(Strictness):
        raise InputError(f'strictness cannot be "{strictness}". {suggest(strictness, Strictness)}')
    path = None if write is None else user_path(write)
    existing = _existing(path)
    conversations, warnings = benign_conversations(
        user_path(traces), messages_key, tuple(listed(suite))
    )
    if path and existing:
        existing.check_tools(_tool_names(conversations))
        return ReviewedPolicy(path, existing, review(existing, conversations), tuple(warnings))
    toolset = Toolset.of(conversations, None if tools is None else user_path(tools))
    drafter = Drafter(conversations, toolset)
    draft = drafter.draft(Strictness(strictness))
    if path:
        write_text(path, draft.text)
    held_out = hold_out(conversations, drafter, toolset, seed) if measure else HeldOut({}, 0, ())
    return DraftedPolicy(
        path,
        Strictness(strictness),
        draft,
        len(conversations),
        tuple(toolset.profiles.values()),
        held_out,
        (*warnings, *held_out.warnings),
    )


def _existing(path: Path | None) -> Policy | None:
    if path is None or not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    try:
        return Policy.load(path)
    except InputError as error:
        raise InputError(
            f"{error}\nThe file was left as it is. To draft, name a new one."
        ) from None


def _tool_names(conversations: Sequence[Conversation]) -> set[str]:
    declared = {schema.name for conversation in conversations for schema in conversation.tools}
    return declared | {entry.call.tool for each in conversations for entry in each.calls}
