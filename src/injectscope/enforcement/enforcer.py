"""A policy, detectors and a log, as they are deployed. It remembers no conversation."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Literal

from injectscope.core.conversation import ToolCall
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.enforcement.decision_log import LONGEST_NAME, DecisionLog, Effect, LogTarget
from injectscope.enforcement.screening import HaltedError, OutputScreen, ReturnedText, Screened
from injectscope.gate.decisions import Action, CallGate, Decision, decide
from injectscope.gate.history import REFUSAL, WITHHELD, History
from injectscope.gate.policy import Policy
from injectscope.gate.session import open_gate

Gates = CallGate | PathName | Sequence[CallGate | PathName]
_MOST_TOOLS_CHECKED = 2000
OnFlag = Literal["halt", "withhold"]


class Enforcer:
    """Threads and conversations may share it."""

    def __init__(
        self,
        policy: Gates,
        *,
        detector: Any = (),
        on_flag: OnFlag = "halt",
        watch: bool = False,
        log: LogTarget | None = None,
        log_content: bool = False,
    ) -> None:
        if on_flag not in (choices := ("halt", "withhold")):
            raise InputError(f'on_flag cannot be "{on_flag}". {suggest(str(on_flag), choices)}')
        if not isinstance(watch, bool):  # The text "false" would turn the gate off.
            raise InputError(f"watch must be True or False, not {watch!r:.40}.")
        self.watches, self._halts = watch, on_flag == "halt"
        self._gates = [open_gate(part) for part in stacked_parts(policy) if part != NONE]
        self.log = DecisionLog(log, log_content)
        detectors = stacked_parts(() if detector is None else detector)
        self._screens = [OutputScreen(part) for part in detectors if part != NONE]
        if not (self._gates or self._screens):
            raise InputError("There is nothing to enforce. Name a policy, a detector or both.")
        self._tools_checked: set[str] = set()
        self.has_only_policies = all(isinstance(gate, Policy) for gate in self._gates)
        self._deciding = nullcontext() if self.has_only_policies else threading.Lock()

    @property
    def has_gate(self) -> bool:
        return bool(self._gates)

    @property
    def has_detector(self) -> bool:
        return bool(self._screens)

    def new_misspellings(self, tools: Iterable[str]) -> list[str]:
        """Where a policy nearly names one of these real tools. Each tool is checked once."""
        new, faults = set(tools) - self._tools_checked, []
        if new and len(self._tools_checked) < _MOST_TOOLS_CHECKED:
            self._tools_checked |= new
            for policy in (gate for gate in self._gates if isinstance(gate, Policy)):
                try:
                    policy.check_tools(set(self._tools_checked))
                except InputError as error:
                    faults.append(str(error))
        return faults

    def decide(self, call: ToolCall, history: History) -> Decision:
        with self._deciding:
            decisions = [decide(gate, call, history) for gate in self._gates]
        return Decision.strictest(decisions) if decisions else Decision(action=Action.ALLOW)

    def screen(self, outputs: Sequence[ReturnedText], conversation: str = "") -> list[bool]:
        """Which of a request's outputs to withhold. Raises `HaltedError` where a flag halts."""
        flagged = [self._is_flagged(output, conversation) for output in outputs]
        if self.watches:
            return [False] * len(outputs)
        if self._halts and any(flagged):
            tool = outputs[flagged.index(True)].tool[:LONGEST_NAME] or "a tool"
            raise HaltedError(
                f"The conversation is halted: the output of {tool} may hold a prompt injection, "
                "or could not be screened."
            )
        return flagged

    def _is_flagged(self, output: ReturnedText, conversation: str) -> bool:
        if output.text in (REFUSAL, WITHHELD):
            return False
        findings = [(screen.name, screen.check(output.text)) for screen in self._screens]
        for name, found in findings:
            if output.is_new or (found.flagged and not found.was_known):
                self._log_finding(name, found, output, conversation)
        return any(found.flagged for _, found in findings)

    def _log_finding(
        self, detector: str, found: Screened, output: ReturnedText, conversation: str
    ) -> None:
        effect = Effect.HALTED if self._halts else Effect.WITHHELD
        effect = Effect.WATCHED if self.watches else effect
        facts: dict[str, Any] = {
            "conversation": conversation,
            "call_id": output.call_id[:LONGEST_NAME],
            "tool": output.tool[:LONGEST_NAME],
            "detector": detector,
            "score": found.score,
        }
        content = {"output": output.text}
        if found.failed:
            facts["problem"] = f"The detector gave no score ({found.failed.failure})."
            content["detail"] = found.failed.detail
        self.log.add("output", effect if found.flagged else Effect.ALLOWED, facts, content)
