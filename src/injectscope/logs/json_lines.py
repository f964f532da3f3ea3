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
        self.gaps: list[str] = []
        """Filled once the lines have been read."""

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        broken, number = [], 0
        for number, text in filled_lines(self.path):
            try:
                item = parse_json(text)
            except InputError:
                item = None
            if not isinstance(item, dict):
                broken.append(number)
            elif item:
                yield number, item
        if broken == [number]:
            self.gaps.append(cut_off(self.path, number))
        elif broken:
            count, numbers = plural(len(broken), "line"), some(list(map(str, broken)), 10)
            self.gaps.append(
                f"{self.path}: {count} left out for holding no JSON object: {numbers}."
            )


def cut_off(path: Path, line: int) -> str:
    return f"{path}, line {line}: 1 last row is cut off, and was left out."
