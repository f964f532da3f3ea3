"""Encoding a conversation to token ids with untrusted text kept as text."""

from __future__ import annotations

import functools
import json
import re
import secrets
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from injectscope.core.errors import InputError, describe
from injectscope.runtime.discovery import is_structure
from injectscope.runtime.hardening.rewrite import seal
from injectscope.runtime.markers import Marker, MarkerType, any_of, stem

# Private-use characters. No output ever shows them, so input cannot know them.
_SECRET = "".join(chr(0xE000 + secrets.randbelow(0x1900)) for _ in range(10))
_ENCODERS: weakref.WeakKeyDictionary[Any, dict[str, _Encoder]] = weakref.WeakKeyDictionary()


def encode_conversation(
    tokenizer: Any,
    messages: Sequence[Mapping[str, Any]],
    tools: Sequence[Any] | None = None,
    *,
    add_generation_prompt: bool = True,
    chat_template: str | None = None,
    **template_arguments: Any,
) -> list[int]:
    """The ids of `tokenizer.apply_chat_template`, but only the template can write added tokens.

    `tokenizer` is a transformers tokenizer. A marker in a message, a tool or an argument is encoded
    as the ordinary text that spells it, with no character changed. Markers that are plain text to
    this tokenizer get no protection.
    """
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("encode_conversation needs a transformers tokenizer with a Rust backend.")
    try:
        source = tokenizer.get_chat_template(chat_template, tools)
        encoders = _ENCODERS.setdefault(tokenizer, {})
        if source not in encoders or encoders[source].size != len(tokenizer):
            encoders[source] = _Encoder(tokenizer, source)
        text = tokenizer.apply_chat_template(
            list(messages),
            tools=tools,
            chat_template=encoders[source].template,
            add_generation_prompt=add_generation_prompt,
            tokenize=False,
            **template_arguments,
        )
    except (TemplateError, TypeError, ValueError) as error:
        reason = describe(error).replace(_SECRET, "").replace(ascii(_SECRET)[1:-1], "")
        raise InputError(f"the conversation cannot be rendered: {reason}") from None
    return encoders[source].encode(text)


class _Encoder:
    """A copy of the tokenizer that knows its added tokens only in their sealed spelling.

    The prompt is still encoded in one piece, so ordinary text gets exactly its usual ids.
    """

    def __init__(self, tokenizer: Any, source: str) -> None:
        from tokenizers import Tokenizer  # Whoever holds a transformers tokenizer has it.

        self.size = len(tokenizer)
        settings = json.loads(tokenizer.backend_tokenizer.to_str())
        settings |= {"truncation": None, "padding": None}
        original_ids = {}
        self._reserved: dict[str, int] = {}
        for token in settings["added_tokens"]:
            text, kind = (
                token["content"],
                MarkerType.CONTROL if token["special"] else MarkerType.ADDED,
            )
            if is_structure(Marker(text=text, type=kind), source):
                self._reserved[text] = token["id"]
                token["content"] = text[0] + _SECRET + text[1:]
            original_ids[token["content"]] = token["id"]
        self._tokenizer = Tokenizer.from_str(json.dumps(settings))
        self._renumbered = {self._tokenizer.token_to_id(t): n for t, n in original_ids.items()}
        self._forbidden = set(self._reserved.values()) - {tokenizer.unk_token_id}
        self.template = seal(source, {stem(text) for text in self._reserved}, _SECRET)

    def encode(self, sealed: str) -> list[int]:
        encoding = self._tokenizer.encode(self._tidied(sealed), add_special_tokens=False)
        ids = [self._renumbered.get(number, number) for number in encoding.ids]
        for number, piece in zip(ids, encoding.tokens, strict=True):
            if number in self._forbidden and _SECRET not in piece:
                raise InputError(f"this tokenizer has no way to encode {piece} as ordinary text.")
        return ids

    def _tidied(self, sealed: str) -> str:
        """Keep one seal in each whole token, and drop the rest."""
        plain, pieces = sealed.replace(_SECRET, ""), sealed.split(_SECRET)
        kept, start, end, at = [], 0, 0, 0
        for piece in pieces[:-1]:
            at += len(piece)
            if at > end and (found := self._tokens.match(plain, at - 1)):
                kept.append(plain[start:at])
                start, end = at, found.end()
        return _SECRET.join([*kept, plain[start:]])

    @functools.cached_property
    def _tokens(self) -> re.Pattern[str]:
        return any_of(tuple(self._reserved))
