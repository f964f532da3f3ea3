"""mistral-common, which encodes each field on its own and has no template."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError, blamed, describe, require
from injectscope.runtime.adapters.base import Prompt, Refused, RuntimeAdapter, Token
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.markers import Marker, MarkerType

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
