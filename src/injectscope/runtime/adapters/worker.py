"""The process in which untrusted templates run. It answers one line of JSON with another.

Jinja's sandbox keeps a template from Python's internals, but not from looping or filling memory.
A process can be ended in the middle of either.
"""

from __future__ import annotations

import faulthandler
import functools
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from injectscope.core.errors import describe

CPU_SECONDS = 2
MEMORY_BYTES = 1024**3
_SPARE_CHARACTERS, _GROWTH = 200_000, 20
_COMPILED_EACH_SECOND = 20_000


class _FrozenClock(datetime):
    @classmethod
    def now(cls, tz: Any = None) -> _FrozenClock:
        return cls(2026, 1, 15, 12)


class _Renderer:
    def __init__(self) -> None:
        sys.modules["torch"] = None  # type: ignore[assignment]  # Unused, and slow to import.
        from transformers.utils import chat_template_utils

        chat_template_utils.datetime = _FrozenClock
        self._jinja = chat_template_utils.render_jinja_template
        self._tokenizer: Any = None
        self._pieces: dict[int, str] = {}
        self._compiled: set[str] = set()

    def load(self, name: str) -> dict[str, Any]:
        from transformers import AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        added = self._tokenizer.added_tokens_decoder
        self._pieces = {number: token.content for number, token in added.items()}
        return {
            "template": self._tokenizer.chat_template,
            "added": [(number, token.content, token.special) for number, token in added.items()],
        }

    def render(self, request: dict[str, Any]) -> dict[str, Any]:
        from jinja2 import TemplateSyntaxError

        _cap_memory()
        try:
            with _deadline(CPU_SECONDS + self._time_to_compile(request["template"] or "")):
                return self._prompt(**request)
        except TemplateSyntaxError as error:
            return {"invalid": f"line {error.lineno}: {error.message}"}
        except (MemoryError, OverflowError, RecursionError) as error:
            return {"limit": describe(error)}
        except Exception as error:
            return {"refused": describe(error)}

    def _time_to_compile(self, template: str) -> float:
        is_new = template not in self._compiled
        self._compiled.add(template)
        return is_new * len(template) / _COMPILED_EACH_SECOND

    def _prompt(
        self, template: str | None, messages: Any, tools: Any, variables: dict[str, str]
    ) -> dict[str, Any]:
        options = {"tools": tools, "chat_template": template, "add_generation_prompt": True}
        if self._tokenizer is None:
            text = self._jinja([messages], **options, **variables)[0][0]
        else:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False, **options)
        if len(text) > _SPARE_CHARACTERS and len(text) > _GROWTH * len(str([messages, tools])):
            raise OverflowError(f"one prompt has {len(text):,} characters")
        if self._tokenizer is None:
            return {"text": text}
        # Asked for apart from the text: a tokenizer may encode the fields on their own.
        ids = self._tokenizer.apply_chat_template(messages, return_dict=False, **options)
        for number in set(ids) - self._pieces.keys():
            self._pieces[number] = self._tokenizer.decode([number])
        return {"text": text, "tokens": [(number, self._pieces[number]) for number in ids]}


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """End the process, even inside C code, once it has worked too long."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(5 * seconds, exit=True)
        cancel = faulthandler.cancel_dump_traceback_later
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        cancel = functools.partial(signal.setitimer, signal.ITIMER_PROF, 0)
    try:
        yield
    finally:
        cancel()


@functools.cache
def _cap_memory() -> None:
    gc.freeze()
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or soft > used + MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY_BYTES, hard))


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is no reply.
    renderer = _Renderer()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = (
                renderer.load(request["load"]) if "load" in request else renderer.render(request)
            )
        except Exception as error:
            reply = {"failed": describe(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
