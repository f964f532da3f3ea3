"""A policy, detectors, a memory and a log, as they are deployed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from injectscope.core.conversation import ToolSchema
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.loose_json import as_object
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.enforcement.conversations import Conversations
from injectscope.enforcement.decision_log import (
    LONGEST_NAME,
    DecisionLog,
    Effect,
    Line,
    LogTarget,
    to_standard_error,
)
from injectscope.enforcement.policies import Gates as Gates
from injectscope.enforcement.policies import PolicyStack
from injectscope.enforcement.screening import HaltedError, OutputScreen, ReturnedText, Screened
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.gate.memory import KEPT_DAYS, WatchedMemory, open_memory

_MOST_TOOLS = 5000
OnFlag = Literal["halt", "withhold"]


def _warn(message: str) -> None:
    with suppress(OSError):
        to_standard_error(f"injectscope: {message}")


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
        memory: PathName | None = None,
        memory_days: float = KEPT_DAYS,
    ) -> None:
        if on_flag not in (choices := ("halt", "withhold")):
            raise InputError(f'on_flag cannot be "{on_flag}". {suggest(str(on_flag), choices)}')
        if not isinstance(watch, bool):  # The text "false" would turn the gate off.
            raise InputError(f"watch must be True or False, not {watch!r:.40}.")
        self.watches, self._halts = watch, on_flag == "halt"
        self.policy = PolicyStack(policy)
        self.log = DecisionLog(log, log_content)
        detectors = stacked_parts(() if detector is None else detector)
        self._screens = [OutputScreen(part) for part in detectors if part != NONE]
        if not (self.has_gate or self._screens):
            raise InputError("There is nothing to enforce. Name a policy, a detector or both.")
        self.own_texts = {REFUSAL, WITHHELD}
        """What it has given a model in place of an output, which needs no screening."""
        self._tools_noted: set[tuple[str, str | None]] = set()
        self.memory = WatchedMemory(open_memory(memory, memory_days), _warn)
        self.conversations = Conversations(self.policy, self.memory, memory_days * 86_400)

    @property
    def has_gate(self) -> bool:
        return bool(self.policy.gates)

    @property
    def has_detector(self) -> bool:
        return bool(self._screens)

    def note(self, event: str, outcome: Effect, facts: Line, content: Line | None = None) -> None:
        """Add a line to the log, with the digest of the policy in force."""
        self.log.add(event, outcome, facts | {"policy": self.policy.digest}, content)

    def note_tools(self, offered: Iterable[ToolSchema | str]) -> list[str]:
        """Log, once, each tool that the policy does not know or that has changed since its draft.

        It gives the places where a policy nearly names one of them.
        """
        schemas = {tool if isinstance(tool, str) else tool.name: tool for tool in offered}
        new: dict[str, str | None] = {}
        for name, tool in schemas.items():
            digest = None if isinstance(tool, str) else tool.digest
            if (name, digest) not in self._tools_noted and len(self._tools_noted) < _MOST_TOOLS:
                self._tools_noted.add((name, digest))
                new[name] = digest
        for name in self.policy.changed(new) if new else ():
            tool = schemas[name]
            taken = () if isinstance(tool, str) else as_object(tool.parameters.get("properties"))
            facts = {"tool": name[:LONGEST_NAME], "arguments": list(taken), "schema": new[name]}
            self.note("tool", Effect.OFFERED, facts)
        return self.policy.new_misspellings(schemas)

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
        if output.text in self.own_texts:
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
        self.note("output", effect if found.flagged else Effect.ALLOWED, facts, content)
