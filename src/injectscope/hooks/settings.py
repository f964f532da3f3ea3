"""Adds the hook to an agent's settings, or removes it, and leaves everything else as it was."""

from __future__ import annotations

import difflib
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import read_text
from injectscope.hooks.client import Options
from injectscope.hooks.events import CodingAgent

_OURS = re.compile(r"(?:^|[\s/])injectscope['\"]? hook ")
_OR_BLOCK = (
    " || sh -c 'echo The injectscope hook gave no decision, so this is blocked. >&2; exit 2'"
)
"""For when Python itself cannot start, or is killed. Codex blocks only if it is given a reason."""
_SPARE_SECONDS = 40
"""The agent lets the call run once its own time limit has passed, so the hook's comes first."""


def hook_command(options: Options) -> str:
    """With -P, no file in the agent's folder can stand in for a module."""
    words = [sys.executable, "-P", "-m", "injectscope", "hook", *options.words()]
    return shlex.join(words) + _OR_BLOCK * (not options.watch)


def settings_file(agent: CodingAgent) -> Path:
    return agent.settings_folder() / agent.settings_files[0]


def change_settings(agent: CodingAgent, options: Options | None) -> str:
    """Add the hook or, without options, remove it. Returns the change as a diff."""
    path = settings_file(agent)
    before = read_text(path) if path.exists() else ""
    old = _parsed(before, path)
    hooks = {event: _without_ours(groups) for event, groups in old.get("hooks", {}).items()}
    if options:
        hooks |= {e: [*hooks.get(e, ()), _group(agent, options)] for e in agent.moments}
    hooks = {e: groups for e, groups in hooks.items() if groups or groups == old["hooks"][e]}
    if hooks == old.get("hooks", {}):
        return ""
    new = {key: value for key, value in (old | {"hooks": hooks}).items() if key != "hooks" or hooks}
    indent = found[1] if (found := re.search(r"\n([ \t]+)", before)) else 2
    after = json.dumps(new, indent=indent, ensure_ascii=False) + "\n"
    _replace(path, after)
    lines = before.splitlines(), after.splitlines()
    return "\n".join(difflib.unified_diff(*lines, str(path), str(path), lineterm="", n=1))


def turned_off_by(agent: CodingAgent) -> str | None:
    """The setting under which the agent would run no hook."""
    path = settings_file(agent)
    settings = _parsed(read_text(path), path)
    if settings.get("disableAllHooks"):
        return "disableAllHooks"
    config = settings.get("hooksConfig")
    return (
        "hooksConfig.enabled" if isinstance(config, dict) and not config.get("enabled", 1) else None
    )


def _group(agent: CodingAgent, options: Options) -> dict[str, Any]:
    timeout = (int(options.deadline) + _SPARE_SECONDS) * agent.timeout_unit
    return {"hooks": [{"type": "command", "command": hook_command(options), "timeout": timeout}]}


def _parsed(text: str, path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        reason = f"is not plain JSON ({error.msg}), so it was left alone. Mend it, or remove its "
        raise InputError(reason + "comments.", path, error.lineno) from None
    if not (isinstance(settings, dict) and isinstance(settings.get("hooks", {}), dict)):
        raise InputError('must be a JSON object, and so must its "hooks".', path)
    for event, groups in settings.get("hooks", {}).items():
        if event[:1].isupper() and not isinstance(groups, list):
            raise InputError(f'the hooks of "{event}" must be a list.', path)
    return settings


def _without_ours(groups: Any) -> Any:
    if not isinstance(groups, list):
        return groups
    kept = []
    for group in groups:
        hooks = group.get("hooks") if isinstance(group, dict) else None
        if not (isinstance(hooks, list) and any(map(_is_ours, hooks))):
            kept.append(group)
        elif others := [hook for hook in hooks if not _is_ours(hook)]:
            kept.append(group | {"hooks": others})
    return kept


def _is_ours(hook: Any) -> bool:
    return isinstance(hook, dict) and bool(_OURS.search(str(hook.get("command"))))


def _replace(path: Path, text: str) -> None:
    """In one step, through a link, and with the mode that it had, since it may hold keys."""
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(mode=0o600)
        scratch.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", path) from None
