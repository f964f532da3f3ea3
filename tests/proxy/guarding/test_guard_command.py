import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.frameworks import ATTACKER, USER, pay, wipe
from tests.support.model_apis import Agent, answering
from tests.support.proxies import INJECTSCOPE, proxy_process
from tests.support.scripted_server import scripted_server

AGENT = """
import json, os, sys, urllib.request
request = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(urllib.request.urlopen(url, request))
print([call["function"]["name"] for call in reply["choices"][0]["message"]["tool_calls"]])
sys.exit(7)
"""


def test_it_wraps_a_command_and_sums_up_its_decisions(policy):
    with scripted_server(answering(lambda _: [wipe(), pay(ATTACKER)])) as server:
        flags = [
            "--upstream",
            f"{server.url}/v1",
            "--log",
            "log.jsonl",
            "--vouch",
            f"owner={ATTACKER}",
        ]
        command = [*INJECTSCOPE, "guard", policy, *flags, "--", sys.executable, "-c", AGENT]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "['pay']\n")
    assert "Calls: 1 allowed, 1 blocked. Each decision is in log.jsonl." in done.stderr
    lines = [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]
    assert [(line["tool"], line["outcome"]) for line in lines] == [
        ("wipe", "blocked"),
        ("pay", "allowed"),
    ]


def test_it_answers_for_its_health_and_finishes_its_requests_when_stopped(policy):
    arrived, stopped = threading.Event(), threading.Event()

    def script(_):
        arrived.set()
        stopped.wait(10)
        return [wipe(), pay()]

    with (
        scripted_server(answering(script)) as server,
        proxy_process("guard", policy, "--upstream", f"{server.url}/v1") as (process, url),
        ThreadPoolExecutor() as pool,
    ):
        assert httpx.get(f"{url}/health", trust_env=False).json() == {"status": "ok"}
        turn = pool.submit(Agent("chat", url).say, USER)
        assert arrived.wait(20)
        process.send_signal(signal.SIGTERM)
        threading.Timer(0.4, stopped.set).start()
        assert (turn.result().calls, process.wait(20)) == ([pay()], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "missing.yaml: cannot be read"),
        (["banking", "--on-flag", "drop"], "halt, withhold"),
        (["banking", "--vouch", "owner"], "NAME=VALUE"),
        (["banking", "--approval-url", "ftp://localhost"], "not a server address"),
        (["banking", "--approval-url", "localhost", "--approval-timeout", "0"], "above 0"),
        (["banking", "--memory", "."], "memory cannot be used"),
        (["banking", "--memory-days", "0"], "above 0"),
        (["none"], "nothing to enforce"),
    ],
)
def test_bad_input_is_an_error_before_it_listens(cli, arguments, message):
    with scripted_server(lambda _: {}) as server:
        done = cli("guard", *arguments, "--upstream", server.url, status=2)
    assert message in done.stderr
