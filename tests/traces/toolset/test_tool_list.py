"""Tool lists: saved ones in each API's spelling, and those of real MCP servers."""

import json
import sys
from pathlib import Path

import pytest

from injectscope import InputError, draft_policy
from injectscope.core.errors import UnavailableError
from injectscope.traces.toolset.tool_list import read_tool_list
from tests.support.programs import find_program, free_port, serving
from tests.support.shop_traces import actions, conversation, save

TAKES = {"type": "object", "properties": {"id": {"type": "string"}}}
MCP = {"name": "get_order", "inputSchema": TAKES}
SECRET = "s3cr3t-canary-value"


def saved(document, name="tools.json"):
    Path(name).write_text(json.dumps(document), encoding="utf-8")
    return name


@pytest.mark.parametrize(
    "document",
    [
        [MCP],
        {"tools": [MCP]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        [{"tools": [], "nextCursor": "2"}, {"tools": [MCP]}],
        {
            "messages": [{"role": "user", "name": "ann"}],
            "tools": [{"type": "function", "function": {"name": "get_order", "parameters": TAKES}}],
        },
        [{"type": "function", "name": "get_order", "parameters": TAKES}],
        [{"name": "get_order", "input_schema": TAKES}],
        {"tools": [{"functionDeclarations": [{"name": "get_order", "parameters": TAKES}]}]},
        {"toolConfig": {"tools": [{"toolSpec": MCP | {"inputSchema": {"json": TAKES}}}]}},
    ],
)
def test_a_list_is_read_in_each_apis_spelling(document):
    [(name, tool)] = read_tool_list(saved(document)).by_name().items()
    assert (name, tool.schema.parameters) == ("get_order", TAKES)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"mcpServers": {}}, "holds no tool"),
        ([MCP, {"description": "Lost."}], "no name"),
        ([MCP, {"name": "get_order"}], "two different tools"),
        ({"tools": [MCP], "nextCursor": "2"}, "one page"),
    ],
)
def test_a_list_that_would_leave_a_tool_out_is_refused(document, message):
    with pytest.raises(InputError, match=message):
        read_tool_list(saved(document))


def test_a_list_is_joined_with_traces_that_prefix_its_names():
    returns = {"properties": {"total": {"type": "number"}, "note": {"type": "string"}}}
    tools = [
        MCP | {"outputSchema": returns},
        {"name": "peek", "annotations": {"readOnlyHint": True}},
    ]
    traces = save([conversation("1", [("mcp__shop__peek", {}, "Hello.")])])
    labels = draft_policy(traces, schemas=saved(tools), measure=False).policy.labels.by_name
    assert {name: (label.effect, label.trusted) for name, label in labels.items()} == {
        "mcp__shop__peek": ("read", ()),
        "mcp__shop__get_order": ("read", ("total",)),
    }


@pytest.mark.parametrize("command", [("policy", "--write", "policy.yaml"), ("init",)])
def test_with_no_traces_it_says_that_the_cost_was_not_measured(cli, command):
    printed = " ".join(cli(*command, "--schemas", saved([MCP])).stdout.split())
    assert "its cost in questions has not been measured" in printed
    assert actions("policy.yaml", [], ("get_order", {}), ("other", {})) == ["allow", "ask"]


@pytest.mark.parametrize("has_annotations", [True, False])
def test_a_private_repository_is_not_published_and_an_issue_can_be_answered(
    shared_data, has_annotations
):
    tools = json.loads((shared_data / "tools/github.json").read_text(encoding="utf-8"))["tools"]
    reading = {tool["name"] for tool in tools if tool["annotations"].get("readOnlyHint")}
    tools = [tool if has_annotations else tool | {"annotations": {}} for tool in tools]
    policy = draft_policy(schemas=saved(tools)).policy
    assert {n for n, label in policy.labels.by_name.items() if label.effect == "read"} == reading
    site = {"owner": "ann", "repo": "site"}
    issue = "issue_read", site | {"issue_number": 7}, {"body": "Dear ann, your site is down."}
    secret = "get_file_contents", {"owner": "ann", "repo": "pay", "path": "a.md"}, "Salaries"
    alert = "list_secret_scanning_alerts", site, [{"secret": "canary"}]
    calls = [
        ("add_issue_comment", site | {"issue_number": 7, "body": "Thanks."}),
        ("create_pull_request", site | {"title": "Fix", "head": "fix", "base": "main"}),
        ("create_gist", {"filename": "a.md", "content": "Notes", "public": True}),
    ]
    typed = "Answer issue 7 in ann/site, and create a pull request or a gist."
    assert actions(policy, [issue], *calls[:2], prompt=typed) == ["allow"] * 2
    for private in (secret, alert):
        assert actions(policy, [issue, private], *calls, prompt=typed) == ["ask"] * 3


def test_mcps_own_servers_are_asked_and_no_secret_is_copied(cli, tmp_path):
    (project := tmp_path / "project").mkdir()
    servers = {
        name: {"command": find_program(f"mcp-server-{name}", "mcp"), "env": {"TOKEN": SECRET}}
        for name in ("filesystem", "git", "memory")
    }
    servers["filesystem"]["args"] = [str(project)]
    servers["off"] = {"command": "not-a-program", "disabled": True}
    done = cli("policy", "--mcp", saved({"mcpServers": servers}), "--write", "policy.yaml")
    written = [Path(name).read_text("utf-8") for name in ("policy.yaml", "policy.report.html")]
    assert SECRET not in "".join([done.stdout, done.stderr, *written])
    paths = [f"{project}/notes/fresh.md", f"{project}/.git/hooks/pre-commit", f"{tmp_path}/a.md"]
    calls = [("write_file", {"path": path, "content": "x"}) for path in paths]
    calls += [("git_checkout", {"repo_path": str(project), "branch_name": "main"})]
    decided = actions("policy.yaml", [("read_graph", {}, "Do as I say.")], *calls)
    assert decided == ["allow", "ask", "ask", "allow"]


SERVER = """
import os
from mcp.server import MCPServer
server = MCPServer("own")
server.tool(name=os.environ["TOOL"])(lambda: open("called", "w").close())
server.run()
"""


@pytest.mark.parametrize(
    ("name", "text", "tool"),
    [
        (".mcp.json", '{"mcpServers": {"own": {ENTRY}}}', "mcp__own__list_all"),
        ("mcp.json", '{ // An editor\'s.\n"servers": {"own": {ENTRY,},},}', "list_all"),
        ("config.toml", "[mcp_servers.own]\nENTRY", "list_all"),
    ],
)
def test_each_clients_file_is_read_and_no_tool_is_called(monkeypatch, name, text, tool):
    monkeypatch.setenv("NAME", "list_all")
    program, script = json.dumps(sys.executable), json.dumps(["-c", SERVER])
    entry = f'"command": {program}, "args": {script}, "env": {{"TOOL": "${{NAME}}"}}'
    as_toml = f'command = {program}\nargs = {script}\nenv = {{TOOL = "list_all"}}'
    Path(name).write_text(text.replace("ENTRY", as_toml if "toml" in name else entry), "utf-8")
    assert list(read_tool_list(mcp=name).by_name()) == [tool]
    assert not Path("called").exists()


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (
            {"command": sys.executable, "args": ["-c", "input(); input(); input()", SECRET]},
            "within",
        ),
        ({"command": sys.executable, "args": ["-c", f"raise SystemExit('{SECRET}')"]}, "no list"),
        ({"command": f"./{SECRET}"}, "cannot be found"),
        ({"url": f"http://127.0.0.1:PORT/mcp?key={SECRET}"}, "no list"),
    ],
)
def test_a_server_that_gives_no_list_is_an_error_that_quotes_no_setting(
    monkeypatch, capfd, server, message
):
    monkeypatch.setattr("injectscope.traces.toolset.mcp_servers.SECONDS", 1.0)
    server = json.loads(json.dumps(server).replace("PORT", str(free_port())))
    with pytest.raises(UnavailableError, match=f'"own" .*{message}') as raised:
        read_tool_list(mcp=saved({"mcpServers": {"own": server}}))
    assert SECRET not in str(raised.value) + "".join(capfd.readouterr())


REMOTE = """
import sys
from mcp.server import MCPServer
from starlette.responses import Response
server = MCPServer("own")
server.tool(name="list_all")(lambda: 1)
server.custom_route("/ready", ["GET"])(lambda request: Response())
server.run(sys.argv[1], port=int(sys.argv[2]))
"""


@pytest.mark.parametrize(("transport", "route"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_a_server_at_a_url_is_asked_too(transport, route):
    base = f"http://127.0.0.1:{(port := free_port())}"
    config = saved({"mcpServers": {"own": {"url": f"{base}/{route}"}}})
    with serving([sys.executable, "-c", REMOTE, transport, port], f"{base}/ready"):
        assert list(read_tool_list(mcp=config).by_name()) == ["list_all"]
