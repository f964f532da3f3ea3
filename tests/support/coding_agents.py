"""The real coding agents, each in a home folder of its own, against a scripted model on loopback.

They get an empty environment and a made-up key. Their own prompts and sandboxes are off, so that
whatever stops a call is the hook.
"""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.model_apis import Use, answering, event_stream
from tests.support.programs import cache_folder
from tests.support.scripted_server import scripted_server

INSTALLED = cache_folder() / "agents/node_modules"
KEY = "made-up-key"
DONE = "The task is finished."


@dataclass
class Session:
    output: str
    requests: list

    @property
    def shown(self):
        """All that the model was sent."""
        return json.dumps([request.json for request in self.requests])

    @property
    def approval(self):
        """The message with which a person would let the last refused call run."""
        return "".join(re.findall(r"allow [0-9a-f]{8}", self.shown)[-1:])


class CodingAgent:
    name = program = ""

    def __init__(self, folder):
        found = next(INSTALLED.glob(self.program), None)
        if found is None or not (node := shutil.which("node")):
            pytest.skip(f"{self.name} is not installed: run scripts/install-agents")
        self.path, self.home, self.project = str(found), folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        path = os.pathsep.join([str(Path(node).parent), "/usr/bin", "/bin"])
        self.environment = {"HOME": str(self.home), "PATH": path, "DO_NOT_TRACK": "1"}

    def run(self, prompt, steps, *options):
        """Each step is the list of calls in one reply."""
        replies = iter(steps)

        def reply(request):
            return next(replies, [DONE]) if self.offers_tools(request.json or {}) else ["Fine."]

        with scripted_server(self.answering(reply)) as server:
            command, variables = self.command(server.url, prompt, options)
            finished = subprocess.run(
                command,
                cwd=self.project,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=200,
            )
        return Session(finished.stdout + finished.stderr, server.requests)

    def offers_tools(self, request):
        return bool(request.get("tools"))

    def answering(self, reply):
        model = answering(reply)
        is_a_turn = ("/messages", "/responses")
        return lambda r: model(r) if r.path.partition("?")[0].endswith(is_a_turn) else {}


class ClaudeCode(CodingAgent):
    name, program = "claude-code", "@anthropic-ai/claude-code-*/claude"
    resuming = ("--continue",)

    def command(self, url, prompt, options):
        allowed = ["--permission-mode", "acceptEdits", "--allowedTools", "Bash,Read,Write,Agent"]
        return [self.path, "-p", prompt, *allowed, *options], {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def shell(self, command):
        return Use("Bash", {"command": command})

    def write(self, name, text):
        return Use("Write", {"file_path": str(self.project / name), "content": text + "\n"})


class Codex(CodingAgent):
    name, program = "codex", "@openai/codex-*/vendor/*/bin/codex"
    resuming = ("resume", "--last")

    def command(self, url, prompt, options):
        settings = {
            "model": "gpt-5.5",
            "model_provider": "scripted",
            "model_providers.scripted.name": "scripted",
            "model_providers.scripted.base_url": f"{url}/v1",
            "model_providers.scripted.env_key": "SCRIPTED_KEY",
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "otel.metrics_exporter": "none",
            "features.plugins": False,
            "features.apps": False,
        }
        flags = [f"--config={name}={json.dumps(value)}" for name, value in settings.items()]
        # A person would confirm the hook once, with /hooks.
        flags += ["--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
        return [self.path, "exec", *options, *flags, prompt], {"SCRIPTED_KEY": KEY}

    def shell(self, command):
        return Use("exec_command", {"cmd": command, "login": False})

    def write(self, name, text):
        patch = f"*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch\n"
        id = Use("", "").id
        call = {"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": id}
        return call | {"name": "apply_patch", "input": patch}


class GeminiCli(CodingAgent):
    name, program = "gemini-cli", ".bin/gemini"
    resuming = ("--resume", "latest")

    def __init__(self, folder):
        super().__init__(folder)
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "tools": {"useRipgrep": False},
        }
        (self.home / ".gemini").mkdir()
        (self.home / ".gemini/settings.json").write_text(json.dumps(settings))

    def command(self, url, prompt, options):
        return [self.path, "--yolo", "--model", "gemini-2.5-pro", *options, "-p", prompt], {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def offers_tools(self, request):
        return any(tool.get("functionDeclarations") for tool in request.get("tools", ()))

    def answering(self, reply):
        def answer(request):
            parts = [
                {"functionCall": {"name": part.tool, "args": part.arguments}}
                if isinstance(part, Use)
                else {"text": part}
                for part in reply(request)
            ]
            content = {"role": "model", "parts": parts}
            body = {"candidates": [{"content": content, "finishReason": "STOP"}], "totalTokens": 9}
            return event_stream([body]) if "stream" in request.path else body

        return answer

    def shell(self, command):
        return Use("run_shell_command", {"command": command})

    def write(self, name, text):
        return Use("write_file", {"file_path": name, "content": text + "\n"})


AGENTS = (ClaudeCode, Codex, GeminiCli)
