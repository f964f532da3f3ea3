"""What a chat template's source says. It is only lexed and parsed here, never run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError, nodes

from injectscope.core.errors import InputError
from injectscope.core.files import read_text, user_path
from injectscope.core.limits import MIB

MAX_TEMPLATE_BYTES = MIB
SEAL = "\ufdd1"
"""A Unicode noncharacter, which a hardened template puts inside its own markers."""
ORIGINAL_OPENS = f"{{#- The template as it was{SEAL}\n"
ORIGINAL_CLOSES = f"\n{SEAL}-#}}"
SEARCHES = frozenset(
    {"split", "rsplit", "partition", "rpartition", "replace", "startswith", "endswith"}
    | {"find", "rfind", "count", "removeprefix", "removesuffix"}
)
"""String methods and filters that look for their argument."""

_JINJA = Environment(extensions=["jinja2.ext.loopcontrols"])
_GENERATION = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")
_MOST_KEYWORDS, _LONGEST_KEYWORD = 24, 80


class ParsedTemplate(NamedTuple):
    literals: str
    """All the text that the template can write."""
    keywords: tuple[str, ...]
    """The strings that it looks for in its input."""
    names: frozenset[str]


def read_template(path: Path) -> str:
    source = read_text(user_path(path), MAX_TEMPLATE_BYTES)
    if not source.strip():
        raise InputError("is empty.", path)
    _parse(source, path)
    return source


def original(source: str) -> str:
    """The template from which `source` was hardened, or `source` itself."""
    _, opened, rest = source.replace("\r\n", "\n").partition(ORIGINAL_OPENS)
    return rest.rpartition(ORIGINAL_CLOSES)[0].replace(SEAL, "") if opened else source


def inspect(source: str) -> ParsedTemplate:
    tree = _parse(original(source))
    written = [node.data for node in tree.find_all(nodes.TemplateData)]
    written += [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    constants = {
        node.target.name: node.node
        for node in tree.find_all(nodes.Assign)
        if isinstance(node.target, nodes.Name) and isinstance(node.node, nodes.Const)
    }
    sought = (constants.get(n.name) if isinstance(n, nodes.Name) else n for n in _sought(tree))
    texts = (str(node.value).strip() for node in sought if isinstance(node, nodes.Const))
    keywords = [text for text in dict.fromkeys(texts) if _is_keyword(text)]
    names = frozenset(node.name for node in tree.find_all(nodes.Name))
    return ParsedTemplate("\n".join(written), tuple(keywords[:_MOST_KEYWORDS]), names)


def _parse(source: str, path: Path | None = None) -> nodes.Template:
    if len(source) > MAX_TEMPLATE_BYTES:
        raise InputError("the chat template is larger than the limit of 1 MiB.", path)
    try:
        tree = _JINJA.parse(_GENERATION.sub(r"\1with\2", source))  # A tag of transformers' own.
        sum(1 for _ in tree.find_all(nodes.Node))  # A long chain of operators parses, but is deep.
    except TemplateSyntaxError as error:
        reason = f"the chat template is not valid Jinja: {error.message}"
        raise InputError(reason, path, error.lineno) from None
    except (RecursionError, ValueError):
        raise InputError("the chat template is refused: it is nested too deeply.", path) from None
    return tree


def _sought(tree: nodes.Template) -> Iterator[nodes.Node]:
    for node in tree.find_all((nodes.Compare, nodes.Call, nodes.Filter)):
        match node:
            case nodes.Compare(ops=[nodes.Operand(op="in" | "notin")]):
                yield node.expr
            case nodes.Call(node=nodes.Getattr(attr=name)) | nodes.Filter(name=name):
                if name in SEARCHES:
                    yield from node.args[:1]


def _is_keyword(text: str) -> bool:
    """Not a key such as `tool_calls`, nor mere punctuation."""
    return (
        3 <= len(text) <= _LONGEST_KEYWORD
        and not text.isidentifier()
        and any(map(str.isalpha, text))
    )
