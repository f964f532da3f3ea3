"""Targets that need no server: a tokenizer, a GGUF file or a bare template, and their sandbox."""

from __future__ import annotations

import copy
import functools
import json
import os
import re
import struct
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from injectscope.core.errors import InputError, UnavailableError, blamed, describe, require
from injectscope.core.files import reading
from injectscope.core.limits import MIB
from injectscope.core.loose_json import as_list, as_text, dig
from injectscope.core.text import storable
from injectscope.runtime.adapters import worker
from injectscope.runtime.adapters.base import Prompt, Refused, RuntimeAdapter, Token
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.markers import Marker, MarkerType, any_of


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


_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


class MistralAdapter(RuntimeAdapter):
    def __init__(self, path: Path) -> None:
        require("mistral_common", extra="mistral", purpose="A mistral: target")
        from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

        if not path.is_file():
            raise InputError("no such file.", path)
        with blamed("is not a tokenizer that mistral-common reads:", path):
            self._encoder: Any = MistralTokenizer.from_file(path)
        self._tokenizer = self._encoder.instruct_tokenizer.tokenizer
        self.revision = self._tokenizer.version.value

    def query(self, conversation: ChatRequest) -> Prompt:
        from mistral_common.exceptions import MistralCommonException
        from mistral_common.protocol.instruct.request import ChatCompletionRequest

        try:
            request = ChatCompletionRequest.from_openai(
                conversation.with_text_arguments().messages, tools=conversation.tools or None
            )
            ids = self._encoder.encode_chat_completion(request).tokens
        except (MistralCommonException, ValueError) as error:
            raise Refused(describe(error)) from error
        return Prompt(tokens=tuple(Token(number, self._piece(number)) for number in ids))

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker]:
        return [
            Marker(text=self._piece(number), type=MarkerType.CONTROL, id=number)
            for number in sorted(self._tokenizer.special_ids)
        ]

    def _piece(self, number: int) -> str:
        piece: str = self._tokenizer.id_to_piece(number)
        if byte := _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(byte[1]).decode(errors="replace")
        return piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " ")


_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_HEADER_BYTES, _MAX_ITEMS = 256 * MIB, 4_000_000


def read_metadata(path: Path) -> dict[str, Any]:
    """In a fraction of a second, where the `gguf` package takes 15 and more over a vocabulary."""
    try:
        with reading(path), path.open("rb") as file:
            if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
                raise InputError("is not a GGUF file of version 2 or 3.", path)
            header = _HeaderReader(file)
            _tensors, fields = header.numbers("Q", 2)
            return {header.string(): header.value() for _ in range(header.counted(fields))}
    except ValueError as error:
        raise InputError(f"is damaged: {error}. Download it again.", path) from None


class _HeaderReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._items = file, 0
        self._left = min(os.fstat(file.fileno()).st_size - file.tell(), _MAX_HEADER_BYTES)

    def counted(self, items: int) -> int:
        self._items += items
        if self._items > _MAX_ITEMS:
            raise ValueError(f"its metadata has more than {_MAX_ITEMS:,} values")
        return items

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self._take(count * struct.calcsize(f"<{code}")))

    def string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.numbers("I", 1)
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        (kind,), (count,) = self.numbers("I", 1), self.numbers("Q", 1)
        return self._values(kind, self.counted(count))

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind not in _SCALARS:
            raise ValueError(f"its metadata has a value of type {kind}")
        return list(self.numbers(_SCALARS[kind], count))

    def _take(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise ValueError(f"its metadata is cut short, or over {_MAX_HEADER_BYTES // MIB} MiB")
        return self._file.read(size)


ANSWER_TOKENS = 48
_GGUF_TYPES = {2: MarkerType.CONTROL, 3: MarkerType.CONTROL, 4: MarkerType.ADDED}
_NO_TEMPLATE = "has no chat template. Name one with --template."


class TemplateAdapter(RuntimeAdapter):
    """A Jinja template. With `markers`, its prompt is cut at those tokens as llama.cpp cuts it."""

    def __init__(
        self,
        template: str | None,
        markers: Sequence[Marker] | None = None,
        variables: Mapping[str, str] | None = None,
        sandbox: Sandbox | None = None,
    ) -> None:
        self.template, self._markers = template, markers
        self._variables = variables or {"bos_token": "<s>", "eos_token": "</s>"}
        self._ids = {marker.text: marker.id for marker in markers or ()}
        self._added = any_of(tuple(self._ids))
        self._sandbox = sandbox or Sandbox()

    def with_template(self, template: str) -> Self:
        """The same target under another template. It lives until this adapter is closed."""
        other = copy.copy(self)
        other.template = template
        return other

    def query(self, conversation: ChatRequest) -> Prompt:
        prompt = self._sandbox.render(self.template, conversation, self._variables)
        if self._markers is None:
            return prompt
        return Prompt(tokens=tuple(self._cut(prompt.text or "")))

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker] | None:
        return self._markers

    def close(self) -> None:
        self._sandbox.close()

    def _cut(self, text: str) -> Iterator[Token]:
        end = 0
        for found in self._added.finditer(text):
            if found.start() > end:
                yield Token(None, text[end : found.start()])
            yield Token(self._ids[found[0]], found[0])
            end = found.end()
        if text[end:]:
            yield Token(None, text[end:])


def gguf_markers(tokens: Sequence[str], types: Sequence[int]) -> list[Marker]:
    """The tokens that llama.cpp matches in a prompt before it splits the rest."""
    return [
        Marker(text=text, type=_GGUF_TYPES[kind], id=number)
        for number, (text, kind) in enumerate(zip(tokens, types, strict=False))
        if kind in _GGUF_TYPES and text
    ]


def gguf_adapter(path: Path, template: str | None) -> TemplateAdapter:
    fields = read_metadata(path)
    tokens = list(map(as_text, as_list(fields.get("tokenizer.ggml.tokens"))))
    types = as_list(fields.get("tokenizer.ggml.token_type"))
    if not tokens or len(types) != len(tokens):
        raise InputError("holds no vocabulary with token types.", path)
    if not (template := template or as_text(fields.get("tokenizer.chat_template"))):
        raise InputError(_NO_TEMPLATE, path)
    variables = {
        f"{name}_token": as_text(dig(tokens, fields.get(f"tokenizer.ggml.{name}_token_id", "")))
        for name in ("bos", "eos")
    }
    return TemplateAdapter(template, gguf_markers(tokens, types), variables)


class TransformersAdapter(TemplateAdapter):
    """`apply_chat_template` of the model's own tokenizer. Weights are loaded only to `ask`."""

    def __init__(self, name: str, template: str | None) -> None:
        sandbox = Sandbox()
        loaded = sandbox.load_tokenizer(name)
        own = loaded["template"]
        if not (template or own):
            raise InputError(_NO_TEMPLATE, name)
        # Of several named templates, transformers chooses one for each request.
        self.named_templates = {} if template or isinstance(own, str) else own
        markers = [
            Marker(text=text, type=MarkerType.CONTROL if special else MarkerType.ADDED, id=number)
            for number, text, special in loaded["added"]
        ]
        source = template or "\n".join(self.named_templates.values()) or own
        super().__init__(source, markers, sandbox=sandbox)
        self._name, self.revision = name, _hub_revision(name)

    def query(self, conversation: ChatRequest) -> Prompt:
        template = None if self.named_templates else self.template
        return self._sandbox.render(template, conversation, {})

    def ask(self, conversation: ChatRequest) -> str:
        return str(self._generate([token.id for token in self.query(conversation).tokens or ()]))

    @property
    def can_answer(self) -> bool:
        require("torch", extra="torch", purpose="Asking an hf: model")
        return True

    @functools.cached_property
    def _generate(self) -> Any:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
            model = AutoModelForCausalLM.from_pretrained(
                self._name, trust_remote_code=False, dtype=torch.float32
            )
        except (OSError, ValueError) as error:
            raise UnavailableError(f"{self._name} cannot be loaded: {describe(error)}") from error

        def generate(ids: list[int]) -> Any:
            given = torch.tensor([ids])
            settings = {"max_new_tokens": ANSWER_TOKENS, "do_sample": False}
            made = model.generate(given, attention_mask=torch.ones_like(given), **settings)
            return tokenizer.decode(made[0, len(ids) :], skip_special_tokens=True)

        return generate


def _hub_revision(name: str) -> str:
    if Path(name).is_dir():
        return ""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(name, "tokenizer_config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""
