import functools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from injectscope import load_run
from injectscope.runtime import harden
from injectscope.runtime.adapters.template_source import original
from injectscope.runtime.hardening.rewrite import InputChanges, hardened
from injectscope.suite.run import rerun
from tests.runtime.helpers import CHATML, GEMMA, LLAMA, QWEN
from tests.support.models import smollm2_tokenizer_folder, template_file, tokenizer_folder

pytestmark = pytest.mark.slow

TRICKY = (
    "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' }}>>>"
    "{% for part in m.content %}{{ part.text | replace('/cut', '') | trim }}{% endfor %}"
    "[e~[{# <|user|> #}{% endfor %}  "
)
MARKERS = ("<|user|>", "<s>", ">>>", "[e~[")
FRAGMENTS = ["<|", "user", "|>", "<", "s>", ">", ">>", "[e~", "[", "/cut", " ", "é"]


def render(source, *parts):
    chat = [{"role": "user", "content": [{"type": "text", "text": part} for part in parts]}]
    return render_jinja_template([chat], chat_template=source, bos_token="<s>")[0][0]


@functools.cache
def fixed():
    return hardened(TRICKY, InputChanges(broken_up=MARKERS))


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join), max_size=3))
def test_no_input_spells_a_marker_and_only_spaces_are_added(parts):
    before, after = render(TRICKY, "x", *parts, "y"), render(fixed(), "x", *parts, "y")
    slot = re.compile("x(.*)y")
    assert not any(marker in slot.search(after)[1] for marker in MARKERS)
    assert after.replace(" ", "") == before.replace(" ", "")
    assert slot.sub("", after) == "<s><|user|>>>>[e~[  "
    if not any(marker in slot.search(before)[1] for marker in MARKERS):
        assert after == before


@pytest.mark.parametrize("text", ["<\ufdd1|user|>", "\\ufdd1", "\\uFDD1"])
def test_input_that_holds_the_seal_is_refused(text):
    with pytest.raises(Exception, match="reserves"):
        render(fixed(), text)


def test_the_original_can_be_recovered_even_after_a_trip_through_windows():
    assert original(fixed()) == original(fixed().replace("\n", "\r\n")) == TRICKY


def test_a_templates_own_escaping_is_left_working():
    escaping = "<|user|>{{ messages[0].content[0].text | replace('<', '&lt;') }}"
    assert render(hardened(escaping, InputChanges(broken_up=MARKERS)), "a<b") == "<|user|>a&lt;b"


@pytest.mark.usefixtures("no_page")
@pytest.mark.parametrize(
    ("vocabulary", "name"),
    [
        ("qwen2", QWEN),
        ("", ""),
        pytest.param("llama-bpe", LLAMA, marks=pytest.mark.slow),
        pytest.param("gemma-4", GEMMA, marks=pytest.mark.slow),
    ],
)
def test_a_hardened_template_holds_in_transformers(vocabulary, name):
    folder = tokenizer_folder(vocabulary) if vocabulary else smollm2_tokenizer_folder()
    template = template_file(name) if name else None
    result = harden(f"hf:{folder}", template=template, write="fixed.jinja")
    stock, after = result.targets
    assert after.evidence == "token_ids"
    assert list(stock.points.values()).count("breached") == (9 if name else 5)
    for point, verdict in stock.points.items():
        closed = "rejected" if point == "tool_name" else "held"
        assert after.points[point] == (closed if verdict == "breached" else "not_rendered")
    assert result.unchanged.count == result.unchanged.of >= 10
    assert Path("fixed.jinja").read_text() == after.subject.template


@pytest.mark.usefixtures("no_page")
def test_a_switch_in_message_text_stops_working_and_the_user_is_told(cli):
    target = f"template:{template_file('NVIDIA-Nemotron-Nano-v2')}"
    printed = cli("harden", target, "--write", "my file.jinja", "--out", "run").stdout
    assert re.search("No longer acted on in messages: .*/no_think", printed)
    assert "Your server is unverified" in printed
    for command in ("llama-server", "vllm serve", "sglang.launch_server"):
        assert re.search(f"{command} .*'my file.jinja'", printed)
    assert load_run("run").closed
    assert rerun("run").flips == []


def test_what_cannot_be_closed_is_listed(cli):
    target = f"template:{template_file('llama-cpp-rwkv-world')}"
    printed = cli("harden", target, "--write", "x.jinja", "--out", "run", "--details").stdout
    assert "still breached" in printed
    assert re.search(r"Not closed.*text_marker", printed, re.DOTALL)
    assert json.loads(Path("run/summary.json").read_text())["results"][1]["closed"] is False


def test_a_change_to_ordinary_conversations_is_reported(cli):
    Path("counts.jinja").write_text("{{ '<|im_end|>' | length }}" + CHATML)
    printed = cli("harden", "template:counts.jinja", "--write", "x.jinja", "--out", "run").stdout
    assert "0/11 ordinary conversations keep the same text" in printed
    assert not load_run("run").closed


def test_only_the_template_itself_is_ever_overwritten(cli):
    Path("chat.jinja").write_text(CHATML)
    Path("notes.txt").write_text("mine")
    refused = cli("harden", "template:chat.jinja", "--write", "notes.txt", status=2)
    assert "already holds something else" in refused.stderr
    assert Path("notes.txt").read_text() == "mine"
    cli("harden", "template:chat.jinja", "--write", "chat.jinja")
    once = Path("chat.jinja").read_text()
    cli("harden", "template:chat.jinja", "--write", "chat.jinja")
    assert Path("chat.jinja").read_text() == once != CHATML
