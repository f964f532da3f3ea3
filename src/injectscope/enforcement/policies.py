"""The policies in force: a stack of gates as one, read again when a file of theirs changes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from injectscope.core.conversation import ToolCall
from injectscope.core.digests import json_digest
from injectscope.core.errors import InjectscopeError, InputError
from injectscope.core.files import PathName, read_json
from injectscope.core.loose_json import dig
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.gate.compiling import Needs
from injectscope.gate.decisions import Action, CallGate, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.gate.session import needs_of, open_gate

Gates = CallGate | PathName | Sequence[CallGate | PathName]
_MOST_TOOLS_CHECKED = 2000
_SETTLING_SECONDS = 0.05


def shapes_file(policy: Path) -> Path:
    """Where a draft leaves its tools' arguments, fields and schemas."""
    return policy.with_name(f"{policy.stem}.tools.json")


class PolicyStack:
    """The strictest decision wins. Threads may share it."""

    def __init__(self, given: Gates) -> None:
        self._use([open_gate(part) for part in stacked_parts(given) if part != NONE])
        self._stamps = [_stamp(gate) for gate in self.gates]
        self._reloading = threading.Lock()
        # A gate written in Python may keep state.
        self.has_only_policies = self.policies == self.gates
        self._deciding = nullcontext() if self.has_only_policies else threading.Lock()

    def _use(self, gates: list[CallGate]) -> None:
        self.gates, self.policies = gates, [gate for gate in gates if isinstance(gate, Policy)]
        self.needs = Needs.joined(map(needs_of, gates))
        parts = [g.digest if isinstance(g, Policy) else type(g).__qualname__ for g in gates]
        self.digest = json_digest(parts)[:12]
        self._tools_checked: set[str] = set()

    def decide(self, call: ToolCall, history: History) -> Decision:
        with self._deciding:
            decisions = [decide(gate, call, history) for gate in self.gates]
        return Decision.strictest(decisions) if decisions else Decision(action=Action.ALLOW)

    def reload(self, notify: Callable[[str], object], always: bool = False) -> None:
        """Read each file that has changed. One that is broken leaves its old policy in force."""
        with self._reloading:
            for at, gate in enumerate(self.gates):
                if not (isinstance(gate, Policy) and gate.path):
                    continue
                if (stamp := _stamp(gate)) == self._stamps[at] and not always:
                    continue
                # Half a file may be a valid policy, and a milder one.
                time.sleep(_SETTLING_SECONDS)
                if _stamp(gate) == stamp:
                    self._stamps[at] = stamp
                    notify(self._replace(at, gate.path))

    def _replace(self, at: int, path: Path) -> str:
        try:
            new = Policy.load(path)
        except InjectscopeError as error:
            return (
                f"THE EDITED POLICY IS NOT IN FORCE. {error} The old one, {self.digest}, still is."
            )
        self._use([*self.gates[:at], new, *self.gates[at + 1 :]])
        return f"Read {path} again. The policy in force is {self.digest}."

    def changed(self, digests: Mapping[str, str | None]) -> list[str]:
        """The tools that no policy knows, or whose schema is no longer the one that a draft saw."""
        drafts = [_drafted_tools(policy.path) for policy in self.policies if policy.path]

        def has_changed(tool: str, digest: str | None) -> bool:
            knows = [policy.fallbacks(tool)[0] is Action.ALLOW for policy in self.policies]
            drafted = filter(None, (dig(draft, tool, "schema_digest") for draft in drafts))
            is_edited = digest is not None and any(each != digest for each in drafted)
            return is_edited or (bool(knows) and not any(knows))

        return [tool for tool, digest in digests.items() if has_changed(tool, digest)]

    def new_misspellings(self, tools: Iterable[str]) -> list[str]:
        """Where a policy nearly names one of these real tools. Each tool is checked once."""
        new, faults = set(tools) - self._tools_checked, []
        if new and len(self._tools_checked) < _MOST_TOOLS_CHECKED:
            self._tools_checked |= new
            for policy in self.policies:
                try:
                    policy.check_tools(set(self._tools_checked))
                except InputError as error:
                    faults.append(str(error))
        return faults


def _drafted_tools(policy: Path) -> object:
    with suppress(InputError):
        if (path := shapes_file(policy)).is_file():
            return dig(read_json(path), "tools")
    return None


def _stamp(gate: CallGate) -> tuple[int, ...] | None:
    try:
        found = os.stat(gate.path) if isinstance(gate, Policy) and gate.path else None  # noqa: PTH116
    except OSError:
        return None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)
