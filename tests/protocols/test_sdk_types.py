"""Our lists of item and block types, held against those of the installed SDKs."""

import types
import typing

import pytest
from anthropic.types import ContentBlock, ContentBlockParam
from anthropic.types.beta import BetaContentBlock, BetaContentBlockParam
from openai.types.beta import BetaResponseInputItem, BetaResponseOutputItem
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import ResponseInputItem, ResponseOutputItem
from openai.types.responses.response_media_user_message import ResponseMediaUserMessage

from injectscope.protocols.anthropic_messages import MESSAGES
from injectscope.protocols.chat_completions import CHAT_COMPLETIONS
from injectscope.protocols.responses import RESPONSES
from tests.support.model_apis import Agent, Use, body, event_stream, events
from tests.support.proxies import guard_with

WRAPPERS = (typing.Annotated, typing.Required, list)
AGENTS_OWN = {
    *("function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call"),
    *("apply_patch_call", "mcp_approval_request", "tool_use"),
}
EITHER_SIDE = ("tool_search_call", "video_read_call", "video_metadata_call")


def members(hint):
    origin, inside = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [member for each in inside for member in members(each)]
    return members(inside[0]) if origin in WRAPPERS else [hint]


def type_names(*unions):
    names = set()
    for kind in (member for union in unions for member in members(union)):
        fields = getattr(kind, "model_fields", None)
        hint = fields["type"].annotation if fields else typing.get_type_hints(kind)["type"]
        names.update(name for literal in members(hint) for name in typing.get_args(literal))
    assert names
    return sorted(names)


def sample(kind, **more):
    if kind == "message":
        return {"type": kind, "id": "m", "role": "assistant", "content": []} | more
    ids = {"id": "x", "call_id": "x", "tool_use_id": "x"}
    return {"type": kind, "name": "wipe"} | ids | ({"text": "Hi."} if kind == "text" else {}) | more


def test_every_type_that_a_client_can_send_is_read():
    for kind in type_names(ResponseInputItem, BetaResponseInputItem):
        assert RESPONSES.conversation({"input": [sample(kind)]}).format == "responses"
    for kind in type_names(ContentBlockParam, BetaContentBlockParam):
        role = "user" if kind in ("document", "search_result", "tool_result") else "assistant"
        read = MESSAGES.conversation({"messages": [{"role": role, "content": [sample(kind)]}]})
        assert bool(read.calls) == kind.endswith(("tool_use", "tool_result")), kind
    parts = ResponseMediaUserMessage.model_fields["content"].annotation
    for api, union in ((RESPONSES, parts), (CHAT_COMPLETIONS, ChatCompletionContentPartParam)):
        for kind in type_names(union):
            sent = [{"role": "user", "content": [{"type": kind}]}]
            read = api.conversation({"input": sent, "messages": sent})
            assert read.gaps == (() if kind.endswith("text") else ("media",)), kind


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("protocol", ["responses", "messages"])
def test_of_every_type_in_a_reply_only_the_agents_own_calls_are_removed(tmp_path, protocol, stream):
    (policy := tmp_path / "policy.yaml").write_text("rules: [{tool: '*', action: deny}]")
    if protocol == "messages":
        parts = [sample(kind) for kind in type_names(ContentBlock, BetaContentBlock)]
    else:
        kinds = set(type_names(ResponseOutputItem, BetaResponseOutputItem)) - {"message"}
        parts = [sample(kind, arguments="{}", execution="server") for kind in sorted(kinds)]
        parts += [sample(kind, execution="client") for kind in EITHER_SIDE]

    def reply(request):
        given = [parts[request.number]]
        return event_stream(events(protocol, given)) if stream else body(protocol, given)

    with guard_with(reply, str(policy)) as proxy:
        client = Agent(protocol, proxy.url).client
        for part in parts:
            proxy.log.clear()
            if protocol == "messages":
                got = client.messages.create(model="m", max_tokens=9, messages=[], stream=stream)
            else:
                got = client.responses.create(model="m", input="Hi.", stream=stream)
            text = str([each.to_dict(warnings=False) for each in (got if stream else [got])])
            is_call = part["type"] in AGENTS_OWN or part.get("execution") == "client"
            assert [line["outcome"] for line in proxy.log] == ["blocked"] * is_call, part
            assert (f"'type': '{part['type']}'" in text) is not is_call, part


def test_a_tool_in_a_namespace_is_read_by_its_whole_name():
    (call,) = body("responses", [Use("refund", {})])["output"]
    tools = [{"type": "namespace", "name": "billing", "tools": [{"name": "refund"}]}]
    sent = [call | {"namespace": name} for name in ("billing", "refund", None)]
    read = RESPONSES.conversation({"input": sent, "tools": tools})
    assert [each.call.tool for each in read.calls] == ["billing.refund", "refund", "refund"]
    assert [tool.name for tool in read.tools] == ["billing.refund"]
    reply = {"content": [sample("tool_use", toolset_name="browser")]}
    assert MESSAGES.conversation({"messages": []}, reply).calls[0].call.tool == "browser.wipe"


def test_a_response_that_we_ask_for_is_not_stored():
    assert RESPONSES.body("m", [{"role": "user", "content": "Hi."}], {})["store"] is False
