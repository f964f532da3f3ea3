"""The servers in an MCP client's configuration file, and asking each for its list of tools."""

from __future__ import annotations

import asyncio
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError, UnavailableError, require
from injectscope.core.files import parse_json, read_text
from injectscope.core.loose_json import as_list, as_object, as_text, dig, first_given

SECONDS = 60.0
"""For each server to start and answer. One that npx or uvx must first fetch is slow."""
_MOST_PAGES = 100
_PLACES = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",),
           ("context_servers",), ("mcp",))  # fmt: skip
_NOT_JSON = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*")|,(?=\s*[}\]])')
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:-]+?)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Server:
    """Any of its settings may hold a key, so none is shown or stored."""

    name: str
    command: tuple[str, ...] = field(default=(), repr=False)
    cwd: str = field(default="", repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    is_sse: bool = False

    @property
    def folders(self) -> list[str]:
        """The arguments that are folders, less those that say where the program itself lies."""
        pairs = zip(self.command, self.command[1:], strict=False)
        given = (a for before, a in pairs if before not in ("--directory", "--from", "--prefix"))
        named = (word for word in given if re.match(r"(?:[/.]|~/|~$|\w:).{0,250}$", word))
        paths = (Path(self.cwd, Path(word).expanduser()) for word in named)
        return [str(path.absolute()) for path in paths if path.is_dir()]


def read_servers(path: Path) -> list[Server]:
    """Those that are switched off are left out."""
    document = _parsed(path)
    named = next(filter(None, (as_object(dig(document, *place)) for place in _PLACES)), {})
    servers = [
        _server(name, as_object(given), path)
        for name, given in named.items()
        if not dig(given, "disabled") and dig(given, "enabled") is not False
    ]
    if not servers:
        raise InputError('names no MCP server that is on. They go under "mcpServers".', path)
    return servers


def _parsed(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() == ".toml":
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}.", path) from None
    # Editors allow comments and a last comma. The lines keep their numbers.
    bare = _NOT_JSON.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return parse_json(_LAST_COMMA.sub(lambda found: found[1] or "", bare), path)


def _server(name: str, given: Mapping[str, Any], path: Path) -> Server:
    folder = path.absolute().parent
    project = folder.parent if folder.name in (".vscode", ".cursor") else folder
    known = {**os.environ, "workspaceFolder": str(project), "userHome": str(Path.home())}

    def value_of(found: re.Match[str]) -> str:
        if (value := known.get(found[1], found[2])) is None:
            reason = f'the server "{name}" needs ${{{found[1]}}}, which is not set.'
            raise InputError(reason, path)
        return value

    def filled(text: object) -> str:
        return _VARIABLE.sub(value_of, str(text))

    def table(*keys: str) -> dict[str, str]:
        return {key: filled(value) for key, value in as_object(first_given(given, *keys)).items()}

    program = given.get("command")
    words = as_list(program) or ([program, *as_list(given.get("args"))] if as_text(program) else [])
    url = filled(as_text(first_given(given, "url", "serverUrl", "httpUrl")))
    if not (words or url):
        raise InputError(f'the server "{name}" has neither a command nor a url.', path)
    headers = table("headers", "http_headers")
    if variable := as_text(given.get("bearer_token_env_var")):
        headers["Authorization"] = filled(f"Bearer ${{{variable}}}")
    return Server(
        name,
        tuple(map(filled, words)),
        filled(as_text(given.get("cwd"))),
        table("env", "environment"),
        url,
        headers,
        given.get("type") == "sse" or url.partition("?")[0].endswith("/sse"),
    )


def ask_for_tools(servers: Sequence[Server], path: Path) -> list[list[dict[str, Any]]]:
    """By server. One that does not answer is an error, since its tools would go unlabelled."""
    require("mcp", extra="mcp", purpose="--mcp")

    async def all_lists() -> list[Any]:
        return list(await asyncio.gather(*map(_tools_of, servers), return_exceptions=True))

    with ThreadPoolExecutor(1) as thread:  # A notebook's own thread already has a loop.
        answers = thread.submit(lambda: asyncio.run(all_lists())).result()
    for server, answer in zip(servers, answers, strict=True):
        if isinstance(answer, BaseException):
            raise UnavailableError(
                f'{path}: the server "{server.name}" {_fault(answer)}. Check that your client can '
                "use it, or save its tools/list result and pass that with --schemas."
            ) from None
    return answers


def _fault(error: BaseException) -> str:
    """In our own words: the server's may quote a key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"gave no list of tools within {SECONDS:g} seconds"
    if isinstance(error, FileNotFoundError | PermissionError):
        return "has a command or folder that cannot be found or run"
    return f"gave no list of tools ({type(error).__name__})"


async def _tools_of(server: Server) -> list[dict[str, Any]]:
    import anyio
    from mcp import Client

    tools, cursor = list[dict[str, Any]](), None
    with anyio.fail_after(SECONDS):
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(await _transport(server, stack)))
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += (t.model_dump(by_alias=True, exclude_none=True) for t in page.tools)
                if not (cursor := page.next_cursor):
                    return tools
    raise TimeoutError


async def _transport(server: Server, stack: AsyncExitStack) -> Any:
    import httpx2
    from mcp.client.sse import sse_client
    from mcp.client.stdio import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.command:
        program, *arguments = server.command
        started = StdioServerParameters(
            command=program, args=arguments, env=dict(server.env), cwd=server.cwd or None
        )
        # Servers print their settings as they start.
        return stdio_client(started, stack.enter_context(Path(os.devnull).open("w")))
    if server.is_sse:
        return sse_client(server.url, dict(server.headers))
    http = httpx2.AsyncClient(headers=dict(server.headers), timeout=SECONDS)
    return streamable_http_client(server.url, http_client=await stack.enter_async_context(http))
