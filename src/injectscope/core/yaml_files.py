"""Users' YAML files, validated so that each mistake is reported with its line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from injectscope.core.errors import InputError
from injectscope.core.files import read_text
from injectscope.core.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_NODES
from injectscope.core.validation import Model, explain

Location = Sequence[int | str]

_MISTAKES_SHOWN = 5
_TOO_DEEP = f"is nested deeper than the limit of {MAX_YAML_DEPTH} levels."
_PASTING_FAULTS = {
    r"^ *\t": "this line is indented with a tab. Use spaces.",
    r"(^ *|[:-])\xa0": "this line holds a no-break space. Type a plain one in its place.",
    r"^```": "this line is a Markdown fence. Remove it.",
}


class _Loader(yaml.CSafeLoader):
    """YAML 1.2 scalars: `no`, `12:30`, `007` and dates stay text, and `1e-3` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
    )


class UnquotedText(str):
    """Text without quotes, in which a comma or a semicolon may have been meant to divide a list."""


class _TellingLoader(_Loader):
    pass


def _told_text(_: object, node: Any) -> str:
    if node.style:
        return str(node.value)
    if re.match("[\u2018\u2019\u201a\u201c\u201d\u201e\u00ab]", node.value):
        problem = f"{node.value:.40} starts with a curly quote. Type straight ones"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return UnquotedText(node.value) if re.search("[,;]", node.value) else str(node.value)


_TellingLoader.add_constructor("tag:yaml.org,2002:str", _told_text)


class MistakeError(InputError):
    """From a model's validator, about one place in the document."""

    def __init__(self, reason: str, location: Location) -> None:
        super().__init__(reason)
        self.location = location


def read_yaml(path: Path, model: type[Model], tell_unquoted: bool = False, text: str = "") -> Model:
    """The file's one document as `model`. `text` is the file's, where it has been read already."""
    loader = _TellingLoader if tell_unquoted else _Loader
    root, data = _parse(text or read_text(path, MAX_YAML_BYTES), path, loader)
    try:
        return model.model_validate(data)
    except MistakeError as error:
        raise InputError(error.reason, path, _line(root, error.location)) from None
    except ValidationError as error:
        # A misspelt key also makes its field missing: the misspelling is the one to show first.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        (line, reason), *others = (
            (_line(root, detail["loc"]), explain(detail, model))
            for detail in details[:_MISTAKES_SHOWN]
        )
        more = "".join(f"\n{path}, line {number}: {text}" for number, text in others)
        raise InputError(reason + more, path, line) from None


def line_of(path: Path, location: Location) -> int | None:
    """Of a place in a file that was read earlier. None if it can no longer be read."""
    try:
        return _line(_parse(read_text(path, MAX_YAML_BYTES), path, _Loader)[0], location)
    except InputError:
        return None


def _parse(text: str, path: Path, loader_type: type[_Loader]) -> tuple[yaml.Node, object]:
    try:
        _check_size(text, path)
        loader = loader_type(text)
        root = loader.get_single_node()
        if root is None:
            raise InputError("is empty.", path)
        _check_expansion(root, path)
        return root, loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        if "nesting depth" in str(error.problem):  # The scanner looks ahead of our own count.
            raise InputError(_TOO_DEEP, path, line or None) from None
        reason, line = _pasting_fault(text, line) or (f"{error.problem}.", line)
        raise InputError(f"not valid YAML: {reason}", path, line or None) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}.", path) from None


def _pasting_fault(text: str, failed_at: int) -> tuple[str, int] | None:
    """A cause that is hard to see, on the line where parsing failed or on the one before."""
    for number, line in list(enumerate(text.split("\n"), 1))[max(failed_at - 2, 0) : failed_at]:
        for pattern, reason in _PASTING_FAULTS.items():
            if re.search(pattern, line):
                return reason, number
    return None


def _check_size(text: str, path: Path) -> None:
    depth = values = 0
    for event in yaml.parse(text, _Loader):
        values += isinstance(event, yaml.NodeEvent)
        if values > MAX_YAML_NODES:
            raise InputError(
                f"holds more than the limit of {MAX_YAML_NODES:,} values. Split it.", path
            )
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise InputError(
                _TOO_DEEP, path, event.start_mark.line + 1 if event.start_mark else None
            )


def _check_expansion(root: yaml.Node, path: Path) -> None:
    pending, visited = [(root, 0)], 1
    while pending:
        node, depth = pending.pop()
        children = list(_children(node, path))
        visited += len(children)
        if visited > MAX_YAML_NODES or depth > MAX_YAML_DEPTH:
            limit = f"{MAX_YAML_NODES:,} values or {MAX_YAML_DEPTH} levels"
            raise InputError(f"expands past the limit of {limit}. Use fewer aliases.", path)
        pending.extend((child, depth + 1) for child in children)


def _children(node: yaml.Node, path: Path) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        yield from node.value
    elif isinstance(node, yaml.MappingNode):
        seen: set[str] = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError("a key must be plain text.", path, key.start_mark.line + 1)
            if key.value in seen:
                reason = f'"{key.value}" is given twice. Keep one.'
                raise InputError(reason, path, key.start_mark.line + 1)
            seen.add(key.value)
            yield value


def _line(node: yaml.Node, location: Location) -> int:
    line = node.start_mark.line
    for step in location:  # Steps that name a union's member match nothing and are passed over.
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    node, line = value, key.start_mark.line
                    break
        elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
            node = node.value[step]
            line = node.start_mark.line
    return int(line) + 1
