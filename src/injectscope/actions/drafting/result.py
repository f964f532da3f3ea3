"""What `draft_policy` returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.actions.drafting.held_out import HeldOut, HeldOutFigures
from injectscope.actions.drafting.review import Review
from injectscope.gate.drafting.drafter import Draft
from injectscope.gate.drafting.strictness import Strictness
from injectscope.gate.policy import Policy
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
