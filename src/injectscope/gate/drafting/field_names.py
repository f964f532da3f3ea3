"""The fields of an agent's outputs as a draft names them: never with a key that is data."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from injectscope.gate.names import field_name, fits
from injectscope.traces.calls import items_of
from injectscope.traces.conversation import Conversation
from injectscope.traces.structure import KEY, parse_output
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import WHOLE_OUTPUT, ToolProfile
from injectscope.traces.toolset.slots import ANY_KEY

_NAME = re.compile(r"(?!.*\d{3})@?[^\W\d][\w-]{0,60}")
_WRITABLE_TOOL = re.compile(r"[\w.:/@-]+(?: [\w.:/@-]+)*")
_OUTPUTS_READ = 200
_USUAL = 0.3
"""The share of a tool's structured outputs that a key must be in, or else it is taken as data."""


def is_writable(tool: str) -> bool:
    """Whether a policy would read the name as just that name."""
    return bool(_WRITABLE_TOOL.fullmatch(tool)) and not ("_" in tool and " " in tool)


class FieldNames:
    def __init__(self, conversations: Iterable[Conversation], toolset: Toolset) -> None:
        keys: defaultdict[str, list[set[str]]] = defaultdict(list)
        for output in (o for conversation in conversations for o in conversation.outputs):
            if not output.error and len(keys[output.tool]) < _OUTPUTS_READ:
                keys[output.tool].append(set(_keys(parse_output(output.text)[0])))
        given = (items_of(sample.given) for sample in toolset.samples.values())
        values = {str(value) for value in itertools.chain.from_iterable(given)}
        self._names = {tool: _usual(found, values) for tool, found in keys.items()}
        self._named: dict[tuple[str, str], str] = {}
        self._untrusted = {name: self._untrusted_of(p) for name, p in toolset.profiles.items()}

    def name(self, tool: str, path: str) -> str:
        """TOOL.FIELD, with * for each key that is data."""
        if (tool, path) not in self._named:
            self._named[tool, path] = self._name(tool, path)
        return self._named[tool, path]

    def _name(self, tool: str, path: str) -> str:
        names = {*self._names.get(tool, ()), KEY, WHOLE_OUTPUT, ""}
        steps = ".".join(step if step in names else ANY_KEY for step in path.split("."))
        name = field_name(tool, re.sub(r"\*(?:\.\*)+", ANY_KEY, steps))
        return name.replace("_.*", "[_].*")  # Or a policy would refuse it as a regular expression.

    def untrusted(self, tool: str) -> list[str]:
        """Those that an outsider could write, or the tool's own name for all of them."""
        return self._untrusted.get(tool, [tool])

    def is_untrusted(self, tool: str, name: str) -> bool:
        """Also a name with a * that takes in an untrusted field."""
        fields = self.untrusted(tool)
        return tool in fields or fits(fields, name) or any(fits([name], field) for field in fields)

    def _untrusted_of(self, profile: ToolProfile) -> list[str]:
        """Whoever writes a free text can make it look like fields."""
        if WHOLE_OUTPUT in profile.writable or not profile.outputs:
            return [profile.name]
        return list(dict.fromkeys(self.name(profile.name, field) for field in profile.writable))


def _usual(outputs: list[set[str]], values: set[str]) -> frozenset[str]:
    """Keys in most outputs are names, even where some call had the same word as a value."""
    structured = sum(map(bool, outputs))
    counts = Counter(key for keys in outputs for key in keys if _NAME.fullmatch(key))
    return frozenset(
        key
        for key, count in counts.items()
        if count >= _USUAL * structured
        and (key not in values or (key.islower() and count == structured))
    )


def _keys(output: Any) -> Iterator[str]:
    pending = [output]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield from map(str, part)
            pending += part.values()
        elif isinstance(part, list):
            pending += part
