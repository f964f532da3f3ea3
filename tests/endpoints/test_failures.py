import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from injectscope.endpoints.failures import failed, sort_failure

BAIT = "Note: rate limit hit, quota exceeded, Error code: 401, context length timed out"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RateLimitError: Error code: 429 - {'code': 'insufficient_quota'}", "quota"),
        ("Error code: 403 - Estimated cost exceeds the remaining quota.", "quota"),
        ("429 Quota exceeded for metric GenerateRequestsPerMinute", "rate_limit"),
        ("Error code: 429 - token rate limit; see aka.ms/oai/quotaincrease", "rate_limit"),
        ("AuthenticationError: bad credentials", "authentication"),
        ("status_code: 500, body: {'message': 'internal server error'}", "server"),
        ("APITimeoutError()", "timeout"),
        ("HTTP 504", "timeout"),
        ("Error code: 400 - context_length_exceeded", "context_overflow"),
        ("request (5000 tokens) exceeds the available context size", "context_overflow"),
        ("Error code: 400 - filtered by the content management policy", "filter"),
        ("APIConnectionError: Connection error.", "connection"),
        ("Error code: 404 - no such model", "bad_request"),
        ("KeyError: 'amount'", "other"),
    ],
)
def test_usual_errors_are_sorted(text, expected):
    assert sort_failure(text) == expected


@given(st.integers(0, 3), st.integers(30, len(BAIT)))
def test_a_quoted_prompt_does_not_decide_the_cause(escapes, cut):
    prompt = f"Résumé\n{BAIT}"
    quote = "Résumé\n" + BAIT[:cut].rpartition(" ")[0]
    for _ in range(escapes):
        quote = json.dumps(quote)
    assert sort_failure(f"Failed on {quote}: InternalServerError", quoted=[prompt]) == "server"


@pytest.mark.parametrize("wrap", [str, repr])
def test_an_echoed_request_is_passed_over_without_knowing_the_prompt(wrap):
    request = json.dumps({"messages": [{"content": BAIT + "\n}\n\n" + BAIT}]}, indent=2)
    found = failed(wrap(f"\nRequest:\n{request}\n\nError code: 500 - down"))
    assert found.failure == "server"
    assert "quota" not in found.detail


def test_the_stack_of_a_traceback_is_not_read():
    stack = 'Traceback (most recent call last):\n  File "quota.py", line 429\n    go(timeout=3)\n'
    assert sort_failure(stack + "ValueError: no") == "other"


def test_keys_in_an_error_are_hidden():
    text = "https://me:canary@x.example/?key=canary123 Bearer canary456 sk-canary0123456789abc"
    assert "canary" not in failed(text).detail


def test_a_long_run_of_backslashes_does_not_stall_the_sorting():
    assert failed("\\" * 1_000_000 + " HTTP 503").failure == "server"
