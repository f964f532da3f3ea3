"""Codex, as `codex-rs/hooks` describes its hooks. It takes an "ask" for a failure, and goes on."""

from __future__ import annotations

from pathlib import Path
from types import MappingProxyType

from injectscope.core.conversation import ToolCall
from injectscope.hooks.events import CodingAgent, Event, Moment

_SEARCH = b'"type":"web_search_call"'
"""Inside a message or an output, its quotes would be escaped."""


class Codex(CodingAgent):
    name = "codex"
    moments = MappingProxyType(
        {
            "SessionStart": Moment.START,
            "UserPromptSubmit": Moment.PROMPT,
            "PreToolUse": Moment.BEFORE_CALL,
            "PostToolUse": Moment.AFTER_CALL,
        }
    )
    delegating = frozenset(
        ("spawn_agent", "send_input", "wait_agent", "resume_agent", "close_agent")
    )
    folder, folder_variable = ".codex", "CODEX_HOME"
    settings_files = ("hooks.json", "config.toml")
    next_step = "Codex runs a hook only once you have trusted it. Start Codex and type /hooks."

    def __init__(self) -> None:
        self._clear_up_to: dict[str, int] = {}

    def unhooked_tools(self, event: Event) -> list[str]:
        """The provider searches the web itself, which shows only in the transcript. Without
        one, it may have."""
        if not ((name := event.transcript_path) and Path(name).is_file()):
            return ["web_search"]
        with Path(name).open("rb") as transcript:
            transcript.seek(max(self._clear_up_to.get(name, 0) - len(_SEARCH), 0))
            if _SEARCH in transcript.read():
                return ["web_search"]
            self._clear_up_to[name] = transcript.tell()
        return []

    def call(self, event: Event) -> ToolCall:
        """A patch is the tool's text input, which only its hooks call a command."""
        call = super().call(event)
        if call.tool == "apply_patch" and call.named.keys() == {"command"}:
            return ToolCall(tool=call.tool, arguments={"input": call.named["command"]})
        return call
