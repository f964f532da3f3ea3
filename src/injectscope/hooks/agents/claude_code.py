"""Claude Code, as `@anthropic-ai/claude-agent-sdk` describes its hooks."""

from __future__ import annotations

from types import MappingProxyType

from injectscope.hooks.events import Author, CodingAgent, Event, Moment


class ClaudeCode(CodingAgent):
    name = "claude-code"
    moments = MappingProxyType(
        {
            "SessionStart": Moment.START,
            "UserPromptSubmit": Moment.PROMPT,
            "PreToolUse": Moment.BEFORE_CALL,
            "PostToolUse": Moment.AFTER_CALL,
            "PostToolUseFailure": Moment.AFTER_CALL,
        }
    )
    delegating = frozenset(("Agent", "Task", "TaskOutput", "SendMessage"))
    folder, folder_variable = ".claude", "CLAUDE_CONFIG_DIR"
    settings_files = ("settings.json",)
    next_step = "It holds from Claude Code's next session."

    def author(self, event: Event) -> Author:
        if event.source in ("loop_wakeup", "schedule_wakeup"):
            return Author.AGENT
        found, may_be_typed = super().author(event), event.source in ("", "user", "sdk")
        return Author.OUTSIDER if found is Author.PERSON and not may_be_typed else found

    def can_ask(self, event: Event) -> bool:
        """In these modes nobody expects a prompt."""
        return event.permission_mode not in ("bypassPermissions", "dontAsk")
