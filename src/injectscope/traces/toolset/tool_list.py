"""An agent's tools as a list gives them: a saved one, or those of its MCP servers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from injectscope.core.conversation import ToolSchema
from injectscope.core.errors import InputError
from injectscope.core.files import PathName, is_json_lines, read_json, read_json_lines, user_path
from injectscope.core.loose_json import as_object, as_objects, as_text, first_given
from injectscope.protocols.builder import ConversationBuilder

_HOLDERS = ("tools", "functions", "functionDeclarations", "function_declarations")
_WRAPPERS = ("result", "request", "body", "params", "toolConfig", "config")
_CLAUDE_CODES_FILES = (".mcp.json", ".claude.json")


class ListedTool(NamedTuple):
    schema: ToolSchema
    returns: Mapping[str, Any]
    """MCP's `outputSchema`."""
    server: str = ""


@dataclass(frozen=True)
class ToolList:
    tools: tuple[ListedTool, ...] = ()
    folders: tuple[str, ...] = ()
    """Those that an MCP configuration gives its servers to work in."""
    is_prefixed: bool = False
    """Its client is known to call a tool `mcp__SERVER__TOOL`."""

    def by_name(self, recorded: Collection[str] = ()) -> dict[str, ListedTool]:
        """Under the names that the agent uses. `recorded` has those in its traces."""
        counts = Counter(tool.schema.name for tool in self.tools)
        spellings = {(t.server, t.schema.name): _spellings(t, recorded) for t in self.tools}
        prefixes: dict[str, set[str]] = {tool.server: set() for tool in self.tools}
        for (server, name), found in spellings.items():
            prefixes[server].update(each.removesuffix(name) for each in found)
        named = {}
        for tool in self.tools:
            name, seen = tool.schema.name, prefixes[tool.server]
            needs_one = tool.server and (self.is_prefixed or counts[name] > 1)
            prefix = min(seen) if len(seen) == 1 else f"mcp__{tool.server}__" if needs_one else ""
            for each in spellings[tool.server, name] or [prefix + name]:
                named[each] = tool._replace(schema=tool.schema.model_copy(update={"name": each}))
        return named


def _spellings(tool: ListedTool, recorded: Collection[str]) -> list[str]:
    name, server = tool.schema.name, tool.server
    if not server:
        ends = tuple(joint + name for joint in ("__", ".", "/", ":"))
        return [name] if name in recorded else [each for each in recorded if each.endswith(ends)]
    joints = ("__", "_", ".", "-", "/", ":")
    prefixed = [f"{mcp}{server}{j}{name}" for j in joints for mcp in ("", f"mcp{j}")]
    return [each for each in prefixed if each in recorded] or [name] * (name in recorded)


def read_tool_list(schemas: PathName | None = None, mcp: PathName | None = None) -> ToolList:
    """From `--schemas` and `--mcp`. The second starts the servers that its file names."""
    saved = _read_saved(user_path(schemas)) if schemas else []
    if not mcp:
        return ToolList(tuple(saved))
    from injectscope.traces.toolset.mcp_servers import ask_for_tools, read_servers

    servers = read_servers(path := user_path(mcp))
    for server, tools in zip(servers, ask_for_tools(servers, path), strict=True):
        saved += _listed(tools, path, server.name)
    if not saved:
        raise InputError("names no server that has a tool.", path)
    folders = dict.fromkeys(folder for server in servers for folder in server.folders)
    return ToolList(tuple(saved), tuple(folders), path.name in _CLAUDE_CODES_FILES)


def _read_saved(path: Path) -> list[ListedTool]:
    document = [v for _, v in read_json_lines(path)] if is_json_lines(path) else read_json(path)
    if not (tools := _listed(document, path)):
        raise InputError(
            "holds no tool. Save the result of MCP's tools/list, or the tools of a model request.",
            path,
        )
    first: dict[str, ListedTool] = {}
    for tool in tools:
        if first.setdefault(tool.schema.name, tool) != tool:
            raise InputError(f'has two different tools named "{tool.schema.name:.80}".', path)
    if any(as_object(each).get("nextCursor") for each in (document, _inside(document, "result"))):
        raise InputError("is one page of a longer list. Save every page, in a JSON list.", path)
    return list(first.values())


def _inside(document: Any, key: str) -> Any:
    return as_object(document).get(key)


def _listed(document: Any, path: Path, server: str = "") -> list[ListedTool]:
    found: list[ListedTool] = []
    for given in _entries(document):
        builder = ConversationBuilder()
        builder.offer([given])
        if not builder.tools:
            raise InputError(f"has a tool with no name, after {len(found)} that have one.", path)
        returns = as_object(first_given(given, "outputSchema", "output_schema"))
        found += (ListedTool(schema, returns, server) for schema in builder.tools.values())
    return found


def _entries(part: Any, is_listed: bool = False) -> Iterator[dict[str, Any]]:
    """Each tool as its API writes it, from inside a request, a reply or a list of pages."""
    if isinstance(part, list):
        for each in as_objects(part):
            yield from _entries(each, True)
    elif inner := next((k for k in (*_HOLDERS, *_WRAPPERS) if k in as_object(part)), None):
        is_a_namespace = part.get("type") == "namespace"
        yield from [part] if is_a_namespace else _entries(part[inner])
    elif spec := as_object(_inside(part, "toolSpec")):  # Bedrock's.
        yield spec | {"inputSchema": _inside(spec.get("inputSchema"), "json")}
    elif is_listed and "role" not in part and as_text(part.get("type")) != "message":
        yield {"parameters": part.get("parametersJsonSchema")} | part
