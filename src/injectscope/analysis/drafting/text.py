"""A draft as its owner reads it: a line for each tool, and each rule under its evidence."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from injectscope.analysis.drafting.exceptions import DraftedRule
from injectscope.core.text import plural, printable
from injectscope.gate.labels import ANYONE, USER, Kind, ToolLabel, kind_by_name
from injectscope.gate.policy import Policy

_WIDTH, _LONGEST_LABEL = 100, 200
_KEYWORDS = ("all", "none", "yes", "no", "public", ANYONE, USER)
NOT_MEASURED = (
    "With no traces, its cost in questions has not been measured. Record some, or run it in watch "
    "mode first."
)
_LEGEND = (
    "The labels are guesses: confirm each. What one leaves out takes the cautious value, so every "
    "field that is not `trusted` is an outsider's. If anybody can be the user, add `user: public`."
)


def label_keys(label: ToolLabel) -> dict[str, Any]:
    """As short as they can be written."""
    if label.dispatch:
        return {"dispatch": label.dispatch.model_dump()}
    keys: dict[str, Any] = {"effect": label.effect.value}
    implied = label.model_copy(update={"target": {}}).targets
    own = {name: kind for name, kind in (label.target or {}).items() if implied.get(name) != kind}
    if own:
        is_plain = all(
            kind is (kind_by_name(name) or Kind.VALUE) and name.replace(".", "_").isidentifier()
            for name, kind in own.items()
        )
        keys["target"] = _names(own) if is_plain else {n: kind.value for n, kind in own.items()}
    elif label.target is not None and not implied and not label.effect.loses_nothing:
        keys["target"] = []
    if label.readers is not None:
        keys["readers"] = label.readers[0] if len(label.readers) == 1 else list(label.readers)
    if label.untrusted is not None:
        keys["untrusted"] = _names(label.untrusted)
    keys |= {
        key: _names(getattr(label, key)) for key in ("place", "trusted") if getattr(label, key)
    }
    if label.private != (USER,):
        keys["private"] = False if label.is_public else _names(label.private)
    return keys | ({"words": list(label.words)} if label.words else {})


def _names(names: Any) -> str | list[str]:
    listed = list(names)
    return listed[0] if len(listed) == 1 and listed[0].lower() not in _KEYWORDS else listed


def as_policy(document: Mapping[str, Any]) -> Policy:
    return Policy.model_validate({"rules": [], **document})


def loaded(text: str) -> Policy:
    return Policy.model_validate(yaml.load(text, yaml.CSafeLoader))


def written(
    document: Mapping[str, Any], rules: Sequence[DraftedRule], conversations: int, setting: str
) -> str:
    source = f"{plural(conversations, 'benign conversation')}, at the setting {setting}."
    source = source if conversations else f"a list of tools. {NOT_MEASURED}"
    lines = _comment(f"Drafted by injectscope from {source} {_LEGEND}")
    lines += (f"{key}: {_flow(value)}" for key, value in document.items() if key != "tools")
    lines.append("tools:" if document["tools"] else "rules: []")
    for name, keys in document["tools"].items():
        start = f"  {_flow(name)}: "
        fits_a_line = len(start + _flow(keys)) <= _LONGEST_LABEL
        first, *rest = _flow(keys, 10**6 if fits_a_line else _WIDTH - len(start)).splitlines()
        lines += [start + first, *(f"    {line}" for line in rest)]
    lines += ["rules:"] * bool(rules)
    for rule in rules:
        lines += [*_comment(rule.comment, "  "), *_rule_lines(rule.rule)]
    return "\n".join(lines) + "\n"


def _rule_lines(rule: Mapping[str, Any]) -> Iterator[str]:
    if len(line := f"  - {_flow(rule)}") <= _WIDTH:
        yield line
    else:
        head = _flow({key: value for key, value in rule.items() if key != "when"})
        yield f"  - {head.removesuffix('}')},"
        yield f"     when: {_flow(rule.get('when', {}))}}}"


def _flow(value: Any, width: int = 10**6) -> str:
    dumped = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=max(width, 40),
    )
    return str(dumped).strip()[1:-1]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _comment(text: str, indent: str = "") -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_on_hyphens=False,
    )
