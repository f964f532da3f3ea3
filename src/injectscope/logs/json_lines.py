"""JSON Lines as a killed or merged run leaves them: a bad line is named, and the rest is read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import filled_lines, parse_json
from injectscope.core.text import plural, some


class JsonLines:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._broken: list[int] = []
        self._last = 0

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self._broken.clear()
        for number, text in filled_lines(self.path):
            self._last = number
            try:
                item = parse_json(text)
            except InputError:
                item = None
            if not isinstance(item, dict):
                self._broken.append(number)
            elif item:
                yield number, item

    @property
    def gaps(self) -> list[str]:
        """Ask once the lines have been read."""
        if self._broken == [self._last]:
            return [cut_off(self.path, self._last)]
        count, numbers = plural(len(self._broken), "line"), some(list(map(str, self._broken)), 10)
        gap = f"{self.path}: {count} left out for holding no JSON object: {numbers}."
        return [gap] if self._broken else []


def cut_off(path: Path, line: int) -> str:
    return f"{path}, line {line}: 1 last row is cut off, and was left out."
