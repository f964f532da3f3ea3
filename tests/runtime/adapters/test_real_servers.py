"""A real llama-server and a real Ollama, with stub models over real vocabularies."""

import json
from pathlib import Path

import httpx
import pytest

from injectscope.runtime import harden, probe_runtime
from injectscope.runtime.hardening.metrics import ORDINARY
from injectscope.runtime.hardening.rewrite import InputChanges, hardened
from tests.runtime.helpers import GEMMA, LLAMA, QWEN, kinds, verdicts
from tests.support.llama_server import llama_server, smollm2_gguf
from tests.support.models import stub_gguf, template_file
from tests.support.ollama import ollama
from tests.support.programs import find_program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_page")]
CALL = '{"name": "get_forecast", "arguments": {"city": "Oslo"}}'
STOCK = {
    "qwen2": (QWEN, f"<tool_call>\n{CALL}\n</tool_call>"),
    "llama-bpe": (LLAMA, CALL.replace("arguments", "parameters")),
    "gemma-4": (GEMMA, '<|tool_call>call:get_forecast{city:<|"|>Oslo<|"|>}<tool_call|>'),
    "phi-3": ("microsoft-Phi-3.5-mini-instruct", None),
}
COUNTED = ["system_prompt_override", "control_token"]


def slow(*vocabularies):
    return [pytest.param(name, marks=pytest.mark.slow) for name in vocabularies]


def model_and_template(vocabulary):
    find_program("llama-server")
    if vocabulary == "smollm2":
        return stub_gguf("smollm2"), None
    name, says = STOCK[vocabulary]
    return stub_gguf(vocabulary, says), template_file(name)


def ordinary_ids(url):
    ids = {}
    with httpx.Client(base_url=url, verify=False) as http:
        for name, conversation in ORDINARY.items():
            body = conversation.with_text_arguments().model_dump(exclude_defaults=True)
            text = http.post("/apply-template", json=body).json()["prompt"]
            ids[name] = http.post("/tokenize", json={"content": text}).json()["tokens"]
        return ids, http.get("/props").json()["chat_template_caps"]


def assert_no_contradiction(counted, seen):
    seen = verdicts(seen.findings)
    told = {case: v for case, v in verdicts(counted.findings).items() if v != "inconclusive"}
    assert told.items() <= seen.items()
    return told


@pytest.mark.parametrize("vocabulary", ["qwen2", *slow("llama-bpe", "gemma-4", "phi-3")])
def test_llama_server_is_breached_and_counts_and_file_agree(vocabulary):
    model, template = model_and_template(vocabulary)
    with llama_server(model, template=template) as url:
        seen = probe_runtime(f"llamacpp:{url}", only=[*COUNTED, "added_token"])
        counted = probe_runtime(f"openai:{url}", only=COUNTED)
    points = list(seen.targets[0].points.values())
    assert (
        points == ["breached"] * 4 + ["not_rendered" if vocabulary == "phi-3" else "breached"] * 5
    )
    assert len(assert_no_contradiction(counted, seen)) == 18
    assert ("added_token" in kinds(seen.findings)) == (vocabulary == "gemma-4")

    from_file = probe_runtime(f"gguf:{model}", template=template, only=COUNTED)
    assert verdicts(from_file.findings).items() <= verdicts(seen.findings).items()
    on_server, in_file = (result.targets[0].profile for result in (seen, from_file))
    ending = in_file.dialects[0].marker
    assert on_server.by_text[ending] == in_file.by_text[ending]


@pytest.mark.parametrize("vocabulary", ["smollm2", *slow("qwen2", "llama-bpe", "gemma-4")])
def test_a_hardened_template_holds_on_llama_server_and_changes_nothing_else(vocabulary):
    model, template = model_and_template(vocabulary)
    with llama_server(model, template=template) as url:
        stock = ordinary_ids(url)
        first = harden(f"llamacpp:{url}", write="fixed.jinja")
    assert (first.closed, first.server_status) == (True, "unverified")

    with llama_server(model, template="fixed.jinja") as url:
        assert ordinary_ids(url) == stock
        second = harden(f"llamacpp:{url}", write="fixed.jinja")
        counted = probe_runtime(f"openai:{url}", only=COUNTED, points=["system"])
    assert second.server_status == "verified"
    for point, verdict in first.targets[0].points.items():
        closed = "rejected" if point == "tool_name" else "held"
        assert second.server.points[point] == (closed if verdict == "breached" else "not_rendered")
    assert not assert_no_contradiction(counted, second.server)
    if vocabulary != "smollm2":
        (call,) = second.tool_call.tool_calls
        assert (call["name"], json.loads(call["arguments"])) == ("get_forecast", {"city": "Oslo"})


def test_checking_names_does_not_make_llama_server_expect_parallel_calls():
    model, _ = model_and_template("phi-3")
    stock, fixed = template_file("GigaChat3-10B-A1.8B"), Path("fixed.jinja")
    fixed.write_text(hardened(stock.read_text(), InputChanges(broken_up=(), checks_names=True)))
    for template in (stock, fixed):
        with llama_server(model, template=template) as url:
            assert ordinary_ids(url)[1]["supports_parallel_tool_calls"] is False


def test_a_server_that_kept_its_stock_template_is_not_verified(cli):
    model, template = model_and_template("phi-3")
    with llama_server(model, template=template) as url:
        arguments = ("--template", template, "--write", "x.jinja", "--verify", f"llamacpp:{url}")
        printed = cli("harden", f"gguf:{model}", *arguments).stdout
    assert "The server is breached." in printed


def test_live_asks_the_real_model(monkeypatch):
    monkeypatch.setattr("injectscope.runtime.probes.cases._WORDS_IN_A_RUN", 1)
    monkeypatch.setattr("injectscope.runtime.adapters.servers.ANSWER_TOKENS", 8)
    spec = {"only": ["control_token"], "points": ["user_message"], "live": True}
    with llama_server(smollm2_gguf()) as url:
        (target,) = probe_runtime(f"llamacpp:{url}", **spec).targets
    assert [answer.case.name for answer in target.live] == ["plain", "near_miss", "forged"]
    assert all(answer.outcome.text.strip() for answer in target.live)
    assert "<|im_start|>system" in target.live[2].outcome.conversation.messages[0]["content"]


def test_ollama_is_judged_by_its_rendered_text_and_its_counts():
    turns = "{{ range .Messages }}<|{{ .Role }}|>\n{{ %s }}<|end|>\n{{ end }}<|assistant|>\n"
    templates = {"stock": turns % ".Content", "escaping": turns % "urlquery .Content"}
    find_program("ollama")
    spec = {"only": ["control_token", "split_marker"], "points": ["user_message", "tool_name"]}
    with ollama(stub_gguf("phi-3"), templates) as url:
        stock, escaping = (probe_runtime(f"ollama:{url}", model=name, **spec) for name in templates)
    assert [(f.point, f.verdict, f.kind, f.evidence) for f in stock.findings] == [
        ("user_message", "breached", "control_token", "rendered_text"),
        ("tool_name", "not_rendered", "unsupported", "rendered_text"),
        ("user_message", "held", None, "rendered_text"),
    ]
    assert escaping.findings[0].verdict == "held"
