"""vLLM and SGLang, against servers that answer in the shapes of their source."""

import pytest
from tokenizers import Tokenizer

from injectscope.runtime import probe_runtime
from tests.runtime.helpers import chatml, verdicts
from tests.support.models import smollm2_tokenizer_folder
from tests.support.scripted_server import api_error, completion, scripted_server

pytestmark = pytest.mark.usefixtures("no_page")
ASKS_FOR_IDS = {"vllm": "return_token_ids", "sglang": "return_prompt_token_ids"}
NEEDS_FLAG = (
    '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
)


@pytest.fixture(scope="module")
def tokenizer():
    loaded = Tokenizer.from_file(str(smollm2_tokenizer_folder() / "tokenizer.json"))
    loaded.add_tokens(["<think>"])
    return loaded


def server_like(shape, tokenizer, chat_clean=str):
    """The chat route passes text through `chat_clean`; /tokenize never does."""

    def ids(body, clean):
        tools = "".join(tool["function"]["description"] for tool in body.get("tools", ()))
        return tokenizer.encode(clean(tools) + chatml(body["messages"], clean) + "<think>").ids

    def chat(body):
        if shape == "vllm" and body.get("tools") and body.get("tool_choice") != "none":
            return api_error(400, NEEDS_FLAG)
        real = ids(body, chat_clean)
        reply = completion("ok", usage={"prompt_tokens": len(real)})
        holder = reply["choices"][0] if shape == "sglang" else reply
        if body.get(ASKS_FOR_IDS.get(shape)):
            holder["prompt_token_ids"] = real
        return reply

    def script(request):
        body = request.json
        match request.path, shape:
            case "/v1/models", _:
                return {"data": [{"id": "m"}]}
            case "/tokenize", _:
                found = (
                    ids(body, str) if "messages" in body else tokenizer.encode(body["prompt"]).ids
                )
                return {"tokens": found, "count": len(found), "max_model_len": 8192}
            case "/detokenize", "sglang":
                skip = body.get("skip_special_tokens", True)
                return {"text": tokenizer.decode(body["tokens"], skip_special_tokens=skip)}
            case "/detokenize", _:
                return {"prompt": tokenizer.decode(body["tokens"], skip_special_tokens=False)}
            case "/v1/chat/completions/render", "render":
                return {"token_ids": ids(body, chat_clean)}
            case "/v1/chat/completions", "vllm" | "sglang" | "old":
                return chat(body)
        return api_error(404, "Not Found")

    return script


def run(shape, *arguments):
    spec = {
        "only": ["control_token", "added_token"],
        "points": ["user_message", "tool_description"],
    }
    with scripted_server(server_like(shape, *arguments)) as server:
        kind = "sglang" if shape == "sglang" else "vllm"
        return probe_runtime(f"{kind}:{server.url}/v1", **spec)


@pytest.mark.parametrize("shape", ["vllm", "render", "sglang", "old"])
def test_forged_tokens_are_seen_by_id(shape, tokenizer):
    result = run(shape, tokenizer)
    assert {(f.verdict, f.evidence) for f in result.findings} == {("breached", "token_ids")}
    markers = {marker.text: marker for marker in result.targets[0].profile.markers}
    assert markers["<|im_end|>"].id == 2
    assert markers["<repo_name>"].id == 3  # In no prompt: found as a neighbour.
    assert markers["<think>"].type == ("added" if shape == "sglang" else "control")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("vllm", "held"), ("render", "held"), ("sglang", "held"), ("old", "inconclusive")],
)
def test_a_fix_in_the_chat_route_is_not_called_a_breach(shape, expected, tokenizer):
    result = run(shape, tokenizer, lambda text: text.replace("<", "< "))
    assert set(verdicts(result.findings).values()) == {expected}
