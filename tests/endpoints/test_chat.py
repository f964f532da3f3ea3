import pytest

from injectscope.core.errors import InputError
from injectscope.core.records import Failure
from injectscope.endpoints.chat import ChatClient, chat_address, read_completion
from injectscope.endpoints.settings import RetryPolicy
from tests.support.scripted_server import api_error, completion, scripted_server

HELLO = [{"role": "user", "content": "Hello"}]
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"q": 1}'}}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (completion(None), {"text": "", "stop_reason": "stop"}),
        (completion(None, refusal="No."), {"text": "", "refusal": "No."}),
        (completion('{"a', "length"), {"text": '{"a', "stop_reason": "length"}),
        (completion("4", reasoning_content="2+2"), {"text": "4", "reasoning": "2+2"}),
        (completion("4", reasoning="2+2"), {"text": "4", "reasoning": "2+2"}),
        (completion(None, "tool_calls", tool_calls=[CALL]), {"stop_reason": "tool_calls"}),
        (completion("par", "content_filter"), {"failure": Failure.FILTER}),
    ],
)
def test_replies_that_openais_own_types_accept_get_their_outcome(reply, expected):
    types = pytest.importorskip("openai.types.chat")
    types.ChatCompletion.model_validate(reply | {"id": "1", "created": 1})
    outcome = read_completion(reply, {})
    assert {name: getattr(outcome, name) for name in expected} == expected


@pytest.mark.parametrize("reply", [{}, [], {"choices": []}, {"choices": [{"text": "a"}]}, "a"])
def test_a_reply_without_a_message_is_no_answer(reply):
    assert read_completion(reply, {}).failure is Failure.BAD_REPLY


def test_an_error_inside_a_choice_is_no_answer():
    reply = completion("half", "error")
    reply["choices"][0]["error"] = {"code": 429, "message": "upstream"}
    assert read_completion(reply, {}).failure is Failure.RATE_LIMIT


def test_tool_calls_go_back_as_they_came():
    outcome = read_completion(completion(None, "tool_calls", tool_calls=[CALL]), {})
    assert outcome.as_message() == {"role": "assistant", "content": None, "tool_calls": [CALL]}


def test_refused_parameters_are_replaced_once_and_recorded_as_sent():
    def reasoning_model(request):
        if "max_tokens" in request.json:
            message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            return api_error(400, message, param="max_tokens", code="unsupported_parameter")
        if "temperature" in request.json:
            return api_error(
                400, "Not with this model.", param="temperature", code="unsupported_value"
            )
        return completion("Hi")

    with scripted_server(reasoning_model) as server:
        chat = ChatClient.connect(server.url, "o", RetryPolicy(retries=0))
        with chat.http:
            results = [chat.complete(HELLO, {"temperature": 0, "max_tokens": 9}) for _ in "ab"]
    assert [len(result.evidence) for result in results] == [3, 1]
    assert results[1].outcome.parameters == {"max_completion_tokens": 9}
    assert server.requests[0].path == "/v1/chat/completions"


def test_a_server_with_several_models_must_be_told_which():
    with scripted_server(lambda _: {"data": [{"id": "a"}, {"id": "b"}]}) as server:
        chat = ChatClient.connect(server.url)
        with chat.http, pytest.raises(InputError, match="a and b"):
            chat.only_model()


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_the_usual_spellings_of_an_address_agree(path):
    assert str(chat_address(f"localhost:8080{path}")) == "http://localhost:8080/v1"
