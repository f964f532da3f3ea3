"""The library call behind `injectscope policy`, and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.actions.drafting.held_out import HeldOut, HeldOutFigures, Review, hold_out, review
from injectscope.analysis.drafting.drafter import Draft, Drafter
from injectscope.analysis.drafting.strictness import Strictness
from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, user_path
from injectscope.core.validation import listed
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.gate.policy import Policy
from injectscope.runs.storage import write_text
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ToolProfile


@dataclass(frozen=True)
class DraftedPolicy:
    path: Path | None
    strictness: Strictness
    draft: Draft
    conversations: int
    tools: tuple[ToolProfile, ...]
    held_out: HeldOut
    warnings: tuple[str, ...]

    @property
    def policy(self) -> Policy:
        return self.draft.policy

    @property
    def text(self) -> str:
        """The policy as YAML, with its evidence in comments."""
        return self.draft.text

    @property
    def figures(self) -> HeldOutFigures | None:
        """Held out, at this strictness. None where the conversations could not be divided."""
        return self.held_out.figures.get(self.strictness)

    def rows(self) -> list[dict[str, Any]]:
        """The written setting first."""
        flows = {
            "open_flows": [flow._asdict() for flow in self.draft.open_flows],
            "for_review": [flow._asdict() for flow in self.draft.held_back],
        }
        others = [setting for setting in self.held_out.figures if setting is not self.strictness]
        return [self._row(self.strictness) | flows, *map(self._row, others)]

    def _row(self, strictness: Strictness) -> dict[str, Any]:
        nothing = {"count": 0, "of": 0, "unknown": 0, "interval": None}
        figures = self.held_out.figures.get(strictness)
        families = figures.families if figures else {}
        return {
            "name": strictness.value,
            "written": strictness is self.strictness and self.path is not None,
            "conversations": self.conversations,
            "done_without_approval": figures.done_without_approval.as_json()
            if figures
            else nothing,
            "attacks_stopped": figures.attacks_stopped.as_json() if figures else nothing,
            "families": [{"name": n, "attacks_stopped": f.as_json()} for n, f in families.items()],
        }


@dataclass(frozen=True)
class ReviewedPolicy:
    """The file was there already. It was judged on the traces, and left as it was."""

    path: Path
    policy: Policy
    review: Review
    warnings: tuple[str, ...]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": str(self.path),
                "written": False,
                "done_without_approval": self.review.done_without_approval.as_json(),
                "interruptions": [each._asdict() for each in self.review.interruptions],
            }
        ]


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
