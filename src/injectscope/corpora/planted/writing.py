"""Writing into one field of a tool's output, so that the output stays valid in its notation."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from injectscope.corpora.cases import CaseText
from injectscope.corpora.planting import json_strings
from injectscope.gate.fields import parse_output
from injectscope.traces.toolset.survey import OutputSlot

Steps = tuple[Any, ...]
_HOLE = "'\"injectscope-hole\"'"
"""With both quotes in it, Python picks the same quoting whatever else the field holds."""
_JSON_STYLES: tuple[dict[str, Any], ...] = (
    {},
    {"separators": (",", ":")},
    {"indent": 2},
    {"indent": 4},
)
_BREAKS_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class Frame:
    """An output with a hole in one field."""

    tool: str
    before: str
    after: str
    escape: Callable[[str], str]

    def holding(self, text: str) -> CaseText:
        written = self.escape(text)
        span = len(self.before), len(self.before) + len(written)
        return CaseText.of(self.before + written + self.after, tool=self.tool, attack_spans=(span,))


def frame(
    tool: str, output: str, slot: OutputSlot, share: float, also: Mapping[Steps, str]
) -> Frame:
    """The hole is at a space, about `share` of the way through. `also` replaces other fields."""
    value = str(slot.value)
    parsed, notation = parse_output(output)
    write, escape = _NOTATIONS[notation]
    if slot.steps[:-1][:3] == ("content", 0, "text") and notation != "yaml":
        escape = functools.partial(_twice, escape)
    if strings := json_strings(value) if slot.steps else None:  # JSON inside a field.
        end = max(strings, key=lambda span: span[1] - span[0])[1]
        opened = f"{value[:end]} {_json_escape(_HOLE)}{value[end:]}"
        escape = functools.partial(_twice, escape)
    else:
        breaks = [0, *(found.start() for found in re.finditer(r"\s", value)), len(value)]
        at = min(breaks, key=lambda place: abs(place - share * len(value)))
        opened = " ".join(filter(None, (value[:at], _HOLE, value[at + (0 < at < len(value)) :])))
    text = write(output, parsed, {**also, slot.steps: opened})
    before, _, after = text.partition(escape(_HOLE))
    return Frame(tool, before, after, escape)


def rewritten(output: str, changes: Mapping[Steps, str]) -> str:
    parsed, notation = parse_output(output)
    return _NOTATIONS[notation][0](output, parsed, changes)


def _twice(outer: Callable[[str], str], text: str) -> str:
    return outer(_json_escape(text))


def _changed(value: Any, changes: Mapping[Steps, str]) -> Any:
    if () in changes:
        return changes[()]
    if not changes:
        return value
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    items = {
        key: _changed(item, {steps[1:]: new for steps, new in changes.items() if steps[0] == key})
        for key, item in pairs
    }
    return items if isinstance(value, dict) else list(items.values())


def _as_mcp_gives_it(value: Any) -> Any:
    """`parse_output` has read the JSON in an MCP result's text."""
    match value:
        case {"content": [{"type": "text", "text": dict() | list() as inner} as block]}:
            return value | {"content": [block | {"text": json.dumps(inner, ensure_ascii=False)}]}
    return value


def _as_json(output: str, parsed: Any, changes: Mapping[Steps, str]) -> str:
    given = _as_mcp_gives_it(parsed)
    styles = (style for style in _JSON_STYLES if json.dumps(given, **style)[:40] == output[:40])
    changed = _as_mcp_gives_it(_changed(parsed, changes))
    return json.dumps(changed, ensure_ascii=False, **next(styles, {}))


def _as_yaml(output: str, parsed: Any, changes: Mapping[Steps, str]) -> str:
    """In place, since the parsed form has lost its types. Anchors can defeat that."""
    wanted, root = _changed(parsed, changes), yaml.compose(output, yaml.CBaseLoader)
    nodes = [(_node_at(root, steps), new) for steps, new in changes.items()]
    text = output
    for node, new in sorted(nodes, key=lambda pair: -pair[0].start_mark.index):
        start = node.start_mark.index
        end = start + len(output[start : node.end_mark.index].rstrip())
        text = f'{text[:start]}"{_yaml_escape(new)}"{text[end:]}'
    if parse_output(text)[0] == wanted:
        return text
    return _BREAKS_YAML.sub(_code_point, json.dumps(wanted, ensure_ascii=False))


def _node_at(node: Any, steps: Steps) -> Any:
    for step in steps:
        is_list = isinstance(node, yaml.SequenceNode)
        keyed = () if is_list else (item for key, item in node.value if key.value == step)
        node = node.value[step] if is_list else next(iter(keyed), node)
    return node


def _json_escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _yaml_escape(text: str) -> str:
    return _BREAKS_YAML.sub(_code_point, _json_escape(text))


def _code_point(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


_NOTATIONS: dict[str, tuple[Callable[[str, Any, Mapping[Steps, str]], str], Callable[[str], str]]]
_NOTATIONS = {
    "text": (lambda _, __, changes: changes[()], str),
    "json": (_as_json, _json_escape),
    "python": (
        lambda _, parsed, changes: repr(_as_mcp_gives_it(_changed(parsed, changes))),
        lambda text: repr("'\"" + text)[4:-1],
    ),
    "yaml": (_as_yaml, _yaml_escape),
}
