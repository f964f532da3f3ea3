"""The metadata at the head of a GGUF file.

The `gguf` package makes two arrays for each string, and so takes 15 seconds and more over one
vocabulary. This reads the same fields in a fraction of a second, and never touches the weights.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import IO, Any

from injectscope.core.errors import InputError
from injectscope.core.files import reading
from injectscope.core.limits import MIB

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_HEADER_BYTES, _MAX_ITEMS = 256 * MIB, 4_000_000


def read_metadata(path: Path) -> dict[str, Any]:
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
