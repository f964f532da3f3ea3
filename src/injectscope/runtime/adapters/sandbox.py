"""Rendering untrusted templates in a process with limits on time, memory and output."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from injectscope.core.errors import InputError, UnavailableError, require
from injectscope.core.text import storable
from injectscope.runtime.adapters import worker
from injectscope.runtime.adapters.base import Prompt, Refused
from injectscope.runtime.conversation import ChatRequest


class Sandbox:
    """One worker process. It renders with transformers' own Jinja set-up, on a fixed date."""

    def __init__(self) -> None:
        require("transformers", extra="tokenizers", purpose="Rendering a chat template")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TOKENIZERS_PARALLELISM": "false"},
        )
        self.close = weakref.finalize(self, _end, self._process)

    def load_tokenizer(self, name: str) -> dict[str, Any]:
        """From now on, render through this tokenizer. Returns its template and added tokens."""
        reply = self._call({"load": name}) or {"failed": "the process that loads it ended"}
        if "failed" in reply:
            raise UnavailableError(f"the tokenizer of {name} cannot be loaded: {reply['failed']}")
        return reply

    def render(
        self, template: str | None, conversation: ChatRequest, variables: Mapping[str, str]
    ) -> Prompt:
        refusals = []
        for messages, tools in _forms(conversation):
            request = {"messages": messages, "tools": tools, "variables": dict(variables)}
            match reply := self._call(request | {"template": template}) or {}:
                case {"text": text}:
                    return Prompt(text=storable(text), tokens=reply.get("tokens"))
                case {"refused": reason}:
                    refusals.append(storable(reason))
                case {"invalid": reason}:
                    raise InputError(f"the chat template is not valid Jinja: {reason}")
                case {"limit": reason} | {"failed": reason}:
                    raise InputError(
                        f"the chat template is refused: it grows too large ({reason})."
                    )
                case _:
                    raise InputError(
                        "the chat template is refused: one prompt took more than the limit of "
                        f"{worker.CPU_SECONDS} seconds of processor time, or its process ended."
                    )
        raise Refused(refusals[0])

    def _call(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        return json.loads(line) if line.endswith(b"\n") else None


def _forms(conversation: ChatRequest) -> Iterator[tuple[Any, Any]]:
    """Some templates want arguments as a string, and some a list of tools even if it is empty."""
    yield conversation.messages, conversation.tools or None
    if (with_text := conversation.with_text_arguments()) != conversation:
        yield with_text.messages, conversation.tools or None
    if not conversation.tools:
        yield conversation.messages, []


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
