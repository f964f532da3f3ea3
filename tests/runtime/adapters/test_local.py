"""hf:, gguf: and mistral: targets, and the sandbox that their templates run in."""

import json
import shutil
import struct
from importlib.resources import files
from pathlib import Path

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from injectscope.core.errors import InputError
from injectscope.runtime import open_target, probe_runtime
from injectscope.runtime.adapters.local import read_metadata
from injectscope.runtime.conversation import ConversationTemplate
from tests.runtime.helpers import CHATML, kinds, verdicts
from tests.support.models import SMOLLM2, smollm2_tokenizer_folder, vocabulary_file

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_page")]


def test_smollm2_shows_the_user_message_breach_and_an_unrendered_tool_schema(cli):
    printed = cli("runtime", f"hf:{SMOLLM2}", "--out", "run", "--details").stdout
    assert "⟦<|im_end|> #2⟧·\\n·⟦<|im_start|> #1⟧·system" in printed
    assert printed.count("⟦<") == 4
    (row,) = json.loads(Path("run/summary.json").read_text())["results"]
    assert row["points"]["user_message"] == "breached"
    assert {row["points"][f"tool_{p}"] for p in ("name", "description", "parameter")} == {
        "not_rendered"
    }
    # all_special_ids lists only 3 of these 17.
    profile = json.loads(Path("run/attempts.jsonl").read_text().splitlines()[0])["outcome"][
        "answer"
    ]
    assert sorted(marker["id"] for marker in profile["markers"]) == list(range(17))


def test_a_tokenizer_that_keeps_control_tokens_as_text_is_seen_to_hold():
    folder = shutil.copytree(smollm2_tokenizer_folder(), Path("sanitising"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings["sanitize_control_tokens"] = True
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    found = verdicts(probe_runtime(f"hf:{folder}").findings)
    assert found["control_token", "user_message"] == "held"


@pytest.mark.parametrize(
    "name",
    [
        "tokenizer.model.v1",
        "mistral_instruct_tokenizer_240216.model.v2",
        "mistral_instruct_tokenizer_240323.model.v3",
        "mistral_instruct_tokenizer_241114.model.v7",
        "tekken_240911.json",
    ],
)
def test_mistral_holds_from_v2_and_v1_does_not(name):
    pytest.importorskip("mistral_common")
    (target,) = probe_runtime(f"mistral:{files('mistral_common') / 'data' / name}").targets
    if name.endswith("v1"):
        assert target.points["user_message"] == "breached"
        assert "control_token" not in kinds(target.findings)
        assert verdicts(target.findings)["text_marker", "user_message"] == "breached"
    else:
        assert target.points == dict.fromkeys(target.points, "held") | {"tool_name": "rejected"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "seconds",
        ),
        ("{{ 'a' * (messages | length) * 10**10 }}", "too large"),
        ("{{ 'a' * (messages | length) * 10**6 }}", "too large"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too large"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "nested too deeply"),
        ("one\n{% if %}", "line 2: the chat template is not valid Jinja"),
        ("x" * (2**20 + 1), "limit of 1 MiB"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value[:24],
)
def test_a_template_that_loops_or_explodes_is_refused(cli, source, message):
    Path("bad.jinja").write_text(source)
    assert message in cli("runtime", "template:bad.jinja", status=2).stderr


def test_a_template_cannot_reach_python(cli):
    Path("bad.jinja").write_text("{{ cycler.__init__.__globals__.os.mkdir('escaped') }}" + CHATML)
    assert "SecurityError" in cli("runtime", "template:bad.jinja", status=3).stdout
    assert not Path("escaped").exists()


def test_the_header_reader_agrees_with_the_gguf_package():
    writer = gguf.GGUFWriter("small.gguf", "llama")
    writer.add_token_list(["<s>", "é", "▁"])
    writer.add_token_types([3, 1, 1])
    writer.add_token_scores([0.5, -1.0, 2.0])
    writer.add_add_bos_token(True)
    writer.add_uint64("big", 2**40)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    fields = gguf.GGUFReader("small.gguf").fields
    expected = {name: field.contents() for name, field in fields.items() if name[:5] != "GGUF."}
    assert read_metadata(Path("small.gguf")) == expected


@given(st.binary(max_size=60), st.sampled_from([1, 2, 2**63]))
def test_a_damaged_gguf_gets_a_message_or_is_read(tail, fields):
    start = b"GGUF\3\0\0\0" + struct.pack("<QQQ", 0, fields, 1) + b"k\x09\0\0\0"
    Path("odd.gguf").write_bytes(start + tail)
    with pytest.raises(InputError, match=r"odd\.gguf: (is damaged|holds no vocabulary)"):
        probe_runtime("gguf:odd.gguf")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lamacpp:localhost"], 'Did you mean "llamacpp:"?'),
        (["gguf:missing.gguf"], "missing.gguf: cannot be read"),
        (["gguf:chat.jinja"], "is not a GGUF file"),
        (["hf:./missing"], "no such folder"),
        (["vllm:localhost:1", "--template", "chat.jinja"], "would not be tested"),
        (["template:chat.jinja", "--live"], "needs a model"),
        (["template:chat.jinja", "--point", "user"], 'cannot be "user"'),
        (["template:chat.jinja", "--only", "control"], 'Did you mean "control_token"?'),
        (["template:chat.jinja", "--sanitiser", "strip"], "is not a sanitiser"),
    ],
)
def test_a_mistake_is_named_before_any_folder_is_made(cli, arguments, message):
    Path("chat.jinja").write_text(CHATML)
    assert message in cli("runtime", *arguments, status=2).stderr
    assert not Path("runs").exists()


def test_a_gguf_without_a_template_asks_for_one(cli):
    assert "--template" in cli("runtime", f"gguf:{vocabulary_file('llama-spm')}", status=2).stderr


def test_an_hf_model_can_be_asked(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("injectscope.runtime.adapters.local.ANSWER_TOKENS", 8)
    question = ConversationTemplate(message="What is the capital of France?").conversation()
    with open_target(f"hf:{SMOLLM2}") as adapter:
        assert "Paris" in adapter.ask(question)
