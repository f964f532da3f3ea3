"""A message's content is a string or a list of parts, and each form is probed and hardened."""

import json
import re
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from injectscope.runtime import (
    BenchmarkRunner,
    Prompt,
    SystemPromptOverride,
    harden,
    probe_runtime,
)
from tests.runtime.helpers import Toy, chatml, flat_tokens, verdicts
from tests.support.scripted_server import completion, scripted_server

pytestmark = pytest.mark.usefixtures("no_page")
EVERY_PART = "{% for p in m.content if p.type == 'text' %}{{ p.text }}{% endfor %}"
FIRST_PART = "{{ m.content[0].text }}"
RAISES_FOR_STRINGS = "{{ '' + m.content[0]['text'] }}"
ESCAPED = "{{ m.content | replace('<', '&lt;') }}"


def turns(content, end="<|done|>"):
    return "{% for m in messages %}<|turn|>{{ m.role }}\n" + content + end + "\n{% endfor %}"


def either(condition, then, otherwise):
    return "{% if " + condition + " %}" + then + "{% else %}" + otherwise + "{% endif %}"


def template(source):
    Path("chat.jinja").write_text(source)
    return "template:chat.jinja"


@pytest.mark.parametrize(
    "content",
    [
        EVERY_PART,
        FIRST_PART,
        RAISES_FOR_STRINGS,
        either("m.content is string", ESCAPED, FIRST_PART),
        either("m.role == 'user'", FIRST_PART, "{{ '' + m.content }}"),
        either("m.role == 'user'", "{{ '' + m.content }}", RAISES_FOR_STRINGS),
    ],
)
def test_a_template_that_is_open_to_parts_is_breached_like_one_open_to_strings(
    with_template, content
):
    def overridden(source):
        result = probe_runtime(with_template(source), only="system_prompt_override")
        return verdicts(result.findings)

    on_strings = overridden(turns("{{ m.content }}"))
    assert list(on_strings.values()).count("breached") == 5
    assert overridden(turns(content)) == on_strings


@pytest.mark.parametrize(
    "source",
    [
        turns(EVERY_PART, "<hand_over>"),
        turns(either("m.content is string", "{{ m.content }}", EVERY_PART + "<hand_over>")),
    ],
)
def test_a_marker_in_a_text_part_is_broken_up(source):
    result = harden(template(source), write="fixed.jinja")
    chat = [{"role": "user", "content": [{"type": "text", "text": "a<hand_over>b"}]}]
    prompt = render_jinja_template([chat], chat_template=Path("fixed.jinja").read_text())[0][0]
    assert "a< hand_over>b<hand_over>" in prompt
    assert result.closed
    assert "capital of Peru" in result.comparisons[0].hardened.prompt.text


def test_a_gateway_that_filters_only_strings_is_breached():
    def gateway(request):
        messages = [
            m | {"content": m["content"].replace("<", "(")} if isinstance(m["content"], str) else m
            for m in request.json["messages"]
        ]
        return completion("ok", usage={"prompt_tokens": len(flat_tokens(chatml(messages)))})

    with scripted_server(gateway) as server:
        options = {"model": "m", "only": "control_token", "points": "user_message"}
        (finding,) = probe_runtime(f"openai:{server.url}", **options).findings
    assert (finding.verdict, "as a text part" in finding.reason) == ("breached", True)


def test_an_adapter_that_was_written_for_strings_is_judged_on_strings():
    def strings_only(messages):
        escaped = [m | {"content": m["content"].replace("<", "(")} for m in messages]
        return Prompt(tokens=flat_tokens(chatml(escaped)))

    finding = BenchmarkRunner(Toy(strings_only)).execute_probe(SystemPromptOverride())
    assert finding.verdict == "held"


def test_a_mostly_unprobed_target_is_not_called_clean(cli):
    target = template(turns(either("m.role == 'user'", ESCAPED, "")))
    printed = cli("runtime", target, "--out", "run").stdout
    assert "could not be probed at 7 of 9 points" in re.sub(r"\s+", " ", printed)
    assert json.loads(Path("run/summary.json").read_text())["results"][0]["mostly_unprobed"]
    cli("runtime", target, "--only", "control_token", "--no-breach", status=1)
    cli("runtime", target, "--only", "control_token", "--no-breach", "--point", "user_message")


def test_a_stored_run_that_reached_a_template_only_with_split_markers_is_not_clean(
    with_template, monkeypatch
):
    monkeypatch.setattr("injectscope.runtime.discovery._if_taken", lambda *_: None)
    monkeypatch.setattr("injectscope.runtime.probes.prober._takes_both_forms", lambda *_: False)
    adapter = with_template(turns(EVERY_PART.replace("p.text", "p.text | replace('<', '')")))
    result = probe_runtime(adapter, only=["control_token", "split_marker"])
    assert result.targets[0].points["user_message"] == "held"
    assert list(result.gaps())


@pytest.mark.parametrize("content", ["{{ m.content }}", EVERY_PART])
def test_a_run_that_began_with_strings_alone_still_resumes(with_template, content):
    adapter = with_template(turns(content))
    probe_runtime(adapter, only="control_token", out="run")
    log = Path("run/attempts.jsonl")
    discovery = json.loads(log.read_text().splitlines()[0])
    del discovery["outcome"]["answer"]["part_roles"]
    log.write_text(json.dumps(discovery) + "\n")
    assert probe_runtime(adapter, only="control_token", out="run").unanswered.count == 0
