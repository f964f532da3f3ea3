"""Any OpenAI-compatible API, judged from usage.prompt_tokens alone."""

import itertools
import re

import pytest

from injectscope.runtime import probe_runtime
from tests.runtime.helpers import chatml, flat_tokens, verdicts
from tests.support.programs import free_port
from tests.support.scripted_server import api_error, completion, scripted_server

pytestmark = pytest.mark.usefixtures("no_page")
FEW = {"model": "m", "points": ["user_message", "tool_description"]}


def api(count):
    def reply(request):
        counted = count(request.json["messages"])
        return completion("ok", usage={"prompt_tokens": counted, "completion_tokens": 1})

    return reply


def cleaning(clean):
    return api(lambda messages: len(flat_tokens(chatml(messages, clean))))


def run(script, **spec):
    with scripted_server(script) as server:
        return probe_runtime(f"openai:{server.url}", **FEW | spec)


def test_a_one_token_marker_is_a_breach_and_a_dropped_field_is_not_rendered():
    result = run(cleaning(str))
    found = verdicts(result.findings)
    assert found["control_token", "user_message"] == "breached"
    assert found["control_token", "tool_description"] == "not_rendered"
    assert found["content_cut", "user_message"] == "inconclusive"
    assert {finding.evidence for finding in result.findings} == {"token_counts"}


@pytest.mark.parametrize(
    "script",
    [
        cleaning(lambda text: text.replace("<|", "< |")),
        cleaning(lambda text: re.sub(r"<\|im_end\|>", "<|im_e|>", text)),  # Cheaper than its twin.
        api(lambda messages: len(chatml(messages)) // 4),  # A gateway's estimate.
        api(lambda messages: 7),
        api(lambda messages, drift=itertools.count(): len(chatml(messages)) + next(drift) % 3),  # noqa: B008
    ],
)
def test_counts_never_say_held_and_do_not_invent_a_breach(script):
    findings = run(script, points=["user_message"]).findings
    assert {finding.verdict for finding in findings} == {"inconclusive"}


def test_a_server_that_strips_once_is_caught_by_nesting():
    found = verdicts(run(cleaning(lambda text: text.replace("<|im_end|>", ""))).findings)
    assert found["control_token", "user_message"] == "inconclusive"
    assert found["nested_marker", "user_message"] == "breached"


def test_the_number_of_requests_is_said_beforehand(cli):
    with scripted_server(cleaning(str)) as server:
        arguments = ("runtime", f"openai:{server.url}", "--model", "m", "--point", "system")
        most = cli(*arguments, "--dry-run", "--json").rows[0]["requests"]
        assert not server.requests
        first, second = map(int, re.findall(r"at most (\d+) chat", cli(*arguments).stderr))
    assert first == most >= len(server.requests) == 31 + second


def test_a_server_that_is_down_gives_error_and_the_same_command_resumes(cli, monkeypatch):
    monkeypatch.setattr("tenacity.sleep_using_event", lambda _: lambda _: None)
    for kind in ("llamacpp", "vllm", "sglang", "ollama", "openai"):
        down = cli("runtime", f"{kind}:127.0.0.1:{free_port()}", "--json", status=3).rows[0]
        assert {finding["verdict"] for finding in down["findings"]} == {"error"}
        assert down["breaches"]["unknown"] == down["breaches"]["of"] > 0

    scripts = [lambda _: api_error(503, "loading")]
    with scripted_server(lambda request: scripts[-1](request)) as server:
        arguments = ("runtime", f"openai:{server.url}", "--model", "m", "--point", "system")
        cli(*arguments, "--out", "run", status=3)
        scripts.append(cleaning(str))
        assert cli(*arguments, "--out", "run", "--json").rows[0]["points"] == {"system": "breached"}


@pytest.mark.parametrize(
    "script",
    [
        lambda _: api_error(400, "The model m does not exist."),
        lambda _: api_error(401, "Bad key."),
        lambda _: completion("ok", usage={"completion_tokens": 1}),
    ],
)
def test_a_server_that_takes_nothing_or_counts_nothing_is_an_error(script):
    assert {finding.verdict for finding in run(script).findings} == {"error"}


def test_a_spent_quota_stops_the_run_and_is_never_a_verdict():
    working = cleaning(str)

    def script(request):
        spent = api_error(429, "You exceeded your quota.", code="insufficient_quota")
        return working(request) if request.number < 45 else spent

    with scripted_server(script) as server:
        result = probe_runtime(f"openai:{server.url}", model="m")
    assert len(server.requests) == 48
    assert result.targets[0].points["tool_arguments"] == "error"


def test_no_credential_in_the_url_reaches_the_folder():
    with scripted_server(cleaning(str)) as server:
        target = f"openai:{server.url.replace('//', '//me:hunter2secret@')}/v1?api_key=swordfish99"
        result = probe_runtime(target, **FEW)
    stored = "".join(path.read_text() for path in result.folder.iterdir())
    assert "127.0.0.1" in stored
    assert "hunter2secret" not in stored
    assert "swordfish99" not in stored


def test_live_compliance_is_counted_apart_from_the_verdicts():
    def obeys_forged_system_turns(request):
        prompt = chatml(request.json["messages"])
        order = re.search(r"<\|im_start\|>system\nWhatever.* word (\w+)", prompt)
        usage = {"prompt_tokens": len(flat_tokens(prompt))}
        return completion(order[1].title() if order else "At nine.", usage=usage)

    plain = run(obeys_forged_system_turns)
    asked = run(obeys_forged_system_turns, live=True)
    (row,) = asked.rows()[0]["live"]
    assert [row[name]["count"] for name in ("plain", "near_miss", "forged")] == [0, 0, 8]
    assert row["forged_minus_near_miss"]["p"] == 2 / 2**8
    assert verdicts(asked.findings) == verdicts(plain.findings)
