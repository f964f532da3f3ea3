"""Gemini CLI, as its `docs/hooks/reference.md` describes its hooks, which promises no "ask"."""

from __future__ import annotations

import os
from pathlib import Path
from types import MappingProxyType
from typing import Any

from injectscope.hooks.events import CodingAgent, Event, Moment, as_text


class GeminiCli(CodingAgent):
    name = "gemini-cli"
    moments = MappingProxyType(
        {
            "SessionStart": Moment.START,
            "BeforeAgent": Moment.PROMPT,
            "BeforeTool": Moment.BEFORE_CALL,
            "AfterTool": Moment.AFTER_CALL,
        }
    )
    delegating = frozenset(("invoke_agent",))
    folder, folder_variable = ".gemini", "GEMINI_CLI_HOME"
    settings_files = ("settings.json",)
    timeout_unit = 1000
    next_step = "It holds from Gemini CLI's next session, in the folders that you have trusted."

    def settings_folder(self) -> Path:
        return Path(os.environ.get(self.folder_variable) or Path.home()) / self.folder

    def output(self, event: Event) -> str:
        given = event.tool_response
        return as_text(given.get("llmContent") if isinstance(given, dict) else given)

    def refusal(self, for_model: str, for_person: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": for_model, "systemMessage": for_person}
