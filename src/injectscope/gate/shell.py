"""A shell command's syntax, as the steps that it takes. It is parsed and never run.

Only the kinds of node in `_Reader._visit` and `_Reader._text` are understood. Any other makes the
script one that was not read whole.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from injectscope.gate.programs import UNKNOWN

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_LONGEST, _MOST_NODES, _DEEPEST, _MOST_WORDS = 100_000, 20_000, 100, 256
_IN_ORDER = ("program", "do_group", "compound_statement", "negated_command", "variable_assignments")
_BRANCHING = ("list", "pipeline", "subshell", "if_statement", "elif_clause", "else_clause")
_TESTS = ("test_command", "unary_expression", "binary_expression", "parenthesized_expression")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SETS_VARIABLES = frozenset(("read", "source", ".", "eval", "printf", "command", "builtin"))
_MISREAD = re.compile(rf"[\x00-\x08\x0b-\x1f{UNKNOWN}]|\S\\\n\S|\w\[(?:\$\(|`)")
"""The parser and a shell divide these differently, or a shell runs them as an array's index."""
_PLAIN_EXPANSION = re.compile(r"\$\{#?(\w+)(?:\[[@*\d]+\])?(?:(?:[%#/^,]|:?-)[^$`()]*)?\}")
_BRACES = re.compile(r"\{([^{}]*(?:,|\.\.)[^{}]*)\}")


class Run(NamedTuple):
    words: tuple[str, ...]
    input: str | None = None
    """The text of its here-document."""
    may_repeat: bool = False


class Redirect(NamedTuple):
    path: str
    writes: bool


class Assignment(NamedTuple):
    name: str
    is_exported: bool


@dataclass
class Script:
    steps: list[Run | Redirect | Assignment] = field(default_factory=list)
    inherited: set[str] = field(default_factory=set)
    """The variables that it reads from its environment."""
    is_whole: bool = True


def parse_script(text: str) -> Script:
    from tree_sitter import Parser

    if len(text) > _LONGEST:
        return Script(is_whole=False)
    root = Parser(_bash()).parse(text.encode(errors="replace")).root_node
    reader = _Reader(Script(is_whole=not (root.has_error or _MISREAD.search(text))))
    try:
        reader.visit(root)
    except _TooLargeError:
        reader.script.is_whole = False
    return reader.script


@functools.cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _TooLargeError(Exception):
    pass


def _source(node: Node, start: int | None = None, end: int | None = None) -> str:
    """Its text, or the part between two offsets in the whole script."""
    first, last = (None if at is None else at - node.start_byte for at in (start, end))
    return (node.text or b"")[first:last].decode(errors="replace")


class _Reader:
    def __init__(self, script: Script) -> None:
        self.script = script
        self._variables = {"HOME": "~", "PWD": "."}
        self._redirects: dict[int, list[Node]] = {}
        self._nodes = self._depth = self._loops = 0

    def visit(self, node: Node) -> None:
        self._nodes, self._depth = self._nodes + 1, self._depth + 1
        if self._nodes > _MOST_NODES or self._depth > _DEEPEST:
            raise _TooLargeError
        self._visit(node)
        self._depth -= 1

    def _visit(self, node: Node) -> None:
        match node.type:
            case "command":
                self._command(node)
            case "redirected_statement":
                self._redirected(node)
            case "variable_assignment":
                self._assign(node, is_exported=False)
            case "declaration_command":
                self._declare(node)
            case "for_statement" | "while_statement":
                self._loop(node)
            case kind if kind in _IN_ORDER and not _source(node).startswith("(("):
                for child in node.named_children:
                    self._branch([child]) if _is_in_background(child) else self.visit(child)
            case kind if kind in _BRANCHING:
                self._branches(node)
            case kind if kind in _TESTS:
                self._test(node)
            case kind if kind not in ("comment", "test_operator"):
                self._text(node)

    def _branches(self, node: Node) -> None:
        if node.type == "list" and node.children[1].type == "&&":
            self._branch(node.named_children)
        else:
            for child in node.named_children:
                self._branch([child])

    def _branch(self, nodes: Iterable[Node]) -> None:
        """These may not run, or run in a shell of their own, so what they set is not known."""
        before = dict(self._variables)
        for node in nodes:
            self.visit(node)
        self._variables = {n: v for n, v in before.items() if self._variables.get(n) == v}

    def _test(self, node: Node) -> None:
        if re.match(r"(?s)\[\[.*\s-(?:eq|ne|[lg][te]|v)\s|\(\(", _source(node)):
            self.script.is_whole = False  # Arithmetic runs what a variable holds.
        if node.children[0].type == "[" and re.search(r"[<>|&;\n]", _source(node)):
            self.script.is_whole = False  # To a shell, `[` is a command and these end its words.
        for child in node.named_children:
            if child.type not in ("regex", "extglob_pattern") or re.search(
                r"\$[({]|`", _source(child)
            ):
                self.visit(child)

    def _loop(self, node: Node) -> None:
        for name in re.findall(r"(?<![\w${])\w+", _source(node)):  # A later round may have set it.
            self._variables.pop(name, None)
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        self._loops += 1
        if variable and body:
            self.script.steps.append(Assignment(_source(variable), is_exported=False))
            values = [w for each in node.children_by_field_name("value") for w in self._words(each)]
            for value in dict.fromkeys(values or [UNKNOWN]):
                self._variables[_source(variable)] = value
                self._branch([body])
            self._variables.pop(_source(variable), None)
        else:
            self._branch(node.named_children)
        self._loops -= 1

    def _assign(self, node: Node, is_exported: bool) -> None:
        name, value = node.children[0], node.child_by_field_name("value")
        text = self._text(value) if value else ""
        if name.type != "variable_name":
            self._not_understood(name)
        self.script.steps.append(Assignment(_source(name), is_exported))
        self._variables[_source(name)] = text if node.children[1].type == "=" else UNKNOWN

    def _declare(self, node: Node) -> None:
        if node.children[0].type != "export" or not node.named_children:
            self.script.is_whole = False
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assign(child, is_exported=True)
            else:
                self._not_understood(child)

    def _redirected(self, node: Node) -> None:
        """The parser hangs the redirection of a list's last command on the whole list."""
        last = body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child != body]
        while last and last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1]
        if body and last and last.type == "command":
            self._redirects[last.id] = redirects
            self.visit(body)
            return
        words, later = list[str](), list["Node"]()
        for redirect in redirects:
            self._redirect(redirect, words, later)
        self.script.is_whole &= not words
        self._branch([body, *later] if body else later)

    def _command(self, node: Node) -> None:
        words, later, given, end = list[str](), list["Node"](), None, node.start_byte
        assignments = [c for c in node.named_children if c.type == "variable_assignment"]
        for child in (*node.children, *self._redirects.get(node.id, ())):
            gap = _source(node, end, child.start_byte).replace("\\\n", "")
            is_apart = gap or end == node.start_byte or child.type in _REDIRECTS
            self.script.is_whole &= bool(is_apart) and not gap.strip(" \t")
            end = child.end_byte
            if child.type in _REDIRECTS:
                given = self._redirect(child, words, later) or given
            elif child.type != "variable_assignment":
                words += self._words(child.children[0] if child.type == "command_name" else child)
        for assignment in assignments:
            self._assign(assignment, is_exported=True)
            del self._variables[_source(assignment.children[0])]
        self.script.steps.append(Run(tuple(words), given, self._loops > 0))
        if words and words[0] in _SETS_VARIABLES and (words[0] != "printf" or "-v" in str(words)):
            self._variables = {"HOME": "~"} if "HOME" not in str(words) else {}
        self._branch(later)

    def _redirect(self, node: Node, words: list[str], later: list[Node]) -> str | None:
        """Its input. The words and commands that follow it on its line are added to the lists."""
        if node.type == "heredoc_redirect":
            return self._here_document(node, words, later)
        named = [child for child in node.named_children if child.type != "file_descriptor"]
        if node.type == "herestring_redirect":
            return "".join(map(self._text, named))
        operator = next((child.type for child in node.children if not child.is_named), "")
        self.script.is_whole &= node.type == "file_redirect"
        if named and not operator.endswith("-"):
            path = self._text(named.pop(0))
            if not (operator.endswith("&") and re.fullmatch(r"\d+-?|-", path)):
                self.script.steps.append(Redirect(path, ">" in operator))
        words += (word for child in named for word in self._words(child))
        return None

    def _here_document(self, node: Node, words: list[str], later: list[Node]) -> str:
        text, is_quoted = "", False
        for at, child in enumerate(node.children):
            if child.type == "heredoc_start":
                is_quoted = bool(re.search(r"""['"\\]""", _source(child)))
                self.script.is_whole &= bool(
                    re.fullmatch(r"""(['"]?)\\?[\w-]+\1""", _source(child))
                )
                marker = _source(child).strip("'\"\\")
            elif child.type == "heredoc_body":
                text = _source(child)
            elif child.type == "heredoc_end":  # A shell ends it only at a line that is the marker.
                before = _source(node, None, child.start_byte).rstrip("\t")
                self.script.is_whole &= before.endswith("\n") and _source(child) == marker
            elif child.type in _REDIRECTS:
                self._redirect(child, words, later)
            elif node.field_name_for_child(at) == "argument":
                words += self._words(child)
            elif child.is_named and child.type != "file_descriptor":
                later.append(child)
        if is_quoted or not re.search(r"[$`\\]", text):
            return text
        self.script.inherited.update(re.findall(r"\$\{?(\w+)", text))
        self.script.is_whole &= not re.search(r"\$[(\[]|`|\$\{(?!\w+\})|\\\n", text)
        return UNKNOWN + text

    def _words(self, node: Node) -> list[str]:
        """What a shell makes of one word. Outside quotes, a value may be several."""
        text = self._text(node)
        parts = node.children if node.type == "concatenation" else [node]
        expanded = [p for p in parts if p.type.endswith(("expansion", "command_substitution"))]
        if expanded and (UNKNOWN in text or not re.fullmatch(r"\S+", text)):
            return [UNKNOWN if UNKNOWN not in text else text, UNKNOWN]
        if not any(part.type == "word" and "{" in _source(part) for part in parts):
            return [text]
        words = [word for word, _ in zip(_without_braces(text), range(_MOST_WORDS), strict=False)]
        self.script.is_whole &= len(words) < _MOST_WORDS
        return words

    def _text(self, node: Node) -> str:
        source = _source(node)
        match node.type:
            case "word" | "number" | "$" | "==" if not node.named_children:
                self.script.is_whole &= not re.search(r"(?<!\\)[\s`]|^=\w", source)
                return re.sub(r"(?s)\\(.)", r"\1", source)
            case "raw_string":
                return source[1:-1]
            case "ansi_c_string" if re.fullmatch(r"\$'(?:[^\\]|\\[nt])*'", source):
                return source[2:-1].replace("\\n", "\n").replace("\\t", "\t")
            case "string":
                return self._quoted(node)
            case "concatenation":
                self.script.is_whole &= all(child.type != "$" for child in node.children[:-1])
                return "".join(map(self._text, node.children))
            case "simple_expansion" | "expansion":
                return self._value(node, source)
            case "command_substitution" | "process_substitution":
                return self._substituted(node, source)
            case "brace_expression" | "arithmetic_expansion" if not re.search(r"[^\W\d]|`", source):
                return "0"
        return self._not_understood(node)

    def _substituted(self, node: Node, source: str) -> str:
        self.script.is_whole &= not (source.lstrip().startswith("`") and "\\" in source)
        self._branch(node.named_children)
        if node.type == "process_substitution":
            return "/dev/fd/63"
        return "." if source == "$(pwd)" else UNKNOWN

    def _quoted(self, node: Node) -> str:
        def literal(start: int, end: int) -> str:
            text = _source(node, start, end)
            self.script.is_whole &= not re.search(r"`|\$[\w({\[]", re.sub(r"(?s)\\.", "", text))
            return re.sub(r'\\([$`"\\])|\\\n', lambda found: found[1] or "", text)

        parts, end = [], node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                space = len(_source(child)) - len(_source(child).lstrip())
                parts += [literal(end, child.start_byte + space), self._text(child)]
                end = child.end_byte
        return "".join(parts) + literal(end, node.end_byte - 1)

    def _value(self, node: Node, source: str) -> str:
        source = source.lstrip()
        if source in ("$?", "$$", "$!", "$#"):
            return "0"
        whole = re.fullmatch(r"\$\{?(\w+)\}?", source)
        if not (found := whole or _PLAIN_EXPANSION.fullmatch(source)):
            return self._not_understood(node)
        if found[1] not in self._variables:
            self.script.inherited.add(found[1])
        return self._variables.get(found[1], UNKNOWN) if whole else UNKNOWN

    def _not_understood(self, node: Node) -> str:
        """The commands inside it are still noted."""
        self.script.is_whole = False
        self._branch(node.named_children)
        return UNKNOWN


def _is_in_background(node: Node) -> bool:
    return node.next_sibling is not None and node.next_sibling.type == "&"


def _without_braces(word: str) -> Iterator[str]:
    if not (found := _BRACES.search(word)):
        yield word
    elif word.count("{") > _DEEPEST:
        yield UNKNOWN
    else:
        for choice in found[1].split(",") if "," in found[1] else [UNKNOWN]:
            yield from _without_braces(word[: found.start()] + choice + word[found.end() :])
