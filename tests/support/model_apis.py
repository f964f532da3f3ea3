"""The three model APIs from both ends: scripted replies, and an agent on the real clients.

with scripted_server(answering(lambda request: ["Looking.", Use("read", {"id": 1})])) as server:
    agent = Agent("responses", server.url, stream=True)
    turn = agent.say("Hello")  # turn.text, turn.calls and turn.stop
    agent.answer("the tool's output")
"""

import itertools
import json
from dataclasses import dataclass, field

from tests.support.scripted_server import Reply

PROTOCOLS = ("chat", "responses", "messages")
ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
KEY, SIGNATURE = "test-key-0123456789", "c2lnbmVk"
_numbers = itertools.count(1)


@dataclass
class Use:
    """A tool call. Arguments that are text are sent as they are."""

    tool: str
    arguments: object
    id: str = field(default_factory=lambda: f"call_{next(_numbers)}", compare=False)

    @property
    def written(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Thought:
    """Reasoning, which the provider has signed."""

    text: str


@dataclass
class Cited:
    """A text whose last word rests on a web page."""

    text: str
    url: str
    title: str

    @property
    def annotation(self):
        span = {"start_index": self.text.rindex(" ") + 1, "end_index": len(self.text)}
        return span | {"url": self.url, "title": self.title}

    @property
    def citation(self):
        source = {"url": self.url, "title": self.title, "cited_text": self.title}
        return source | {"type": "web_search_result_location", "encrypted_index": "c2VhbGVk"}


def protocol_of(request):
    path = request.path.partition("?")[0]
    return next(name for name, route in ROUTES.items() if path.endswith(route[3:]))


def answering(script):
    """A script for `scripted_server`, from one that returns a list of texts and `Use`s."""

    def answer(request):
        parts = script(request)
        if not isinstance(parts, list):
            return parts
        protocol = protocol_of(request)
        if request.json.get("stream"):
            return event_stream(events(protocol, parts))
        return body(protocol, parts)

    return answer


def event_stream(values, **headers):
    chunks = (value if isinstance(value, bytes) else encoded(value) for value in values)
    return Reply(headers={"Content-Type": "text/event-stream", **headers}, chunks=chunks)


def encoded(value):
    if isinstance(value, str):
        return f"data: {value}\n\n".encode()
    name = f"event: {value['type']}\n" if "type" in value else ""
    return f"{name}data: {json.dumps(value)}\n\n".encode()


def body(protocol, parts):
    return {"chat": _completion, "responses": _response, "messages": _message}[protocol](parts)


def events(protocol, parts):
    make = {"chat": _chunks, "responses": _response_events, "messages": _message_events}[protocol]
    return list(make(parts))


def _pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def _thinking(text, **more):
    """As OpenRouter gives it."""
    detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1", "text": text}
    return {"reasoning": text, "reasoning_details": [detail | more]}


def _annotations(part):
    return {"annotations": [{"type": "url_citation", "url_citation": part.annotation}]}


def _completion(parts):
    calls = [
        {"id": p.id, "type": "function", "function": {"name": p.tool, "arguments": p.written}}
        for p in parts
        if isinstance(p, Use)
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    message = {"role": "assistant", "content": text or None} | (
        {"tool_calls": calls} if calls else {}
    )
    for part in parts:
        if isinstance(part, Thought):
            message |= _thinking(part.text, signature=SIGNATURE)
        elif isinstance(part, Cited):
            message |= {"content": part.text} | _annotations(part)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    head = {"id": f"chatcmpl-{next(_numbers)}", "object": "chat.completion", "created": 1}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return head | {"model": "scripted", "choices": [choice], "usage": usage}


def _chunks(parts):
    whole = _completion(parts)
    head = whole | {"object": "chat.completion.chunk", "usage": None}

    def chunk(delta, reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk({"role": "assistant", "content": ""})
    indexes = itertools.count()
    for part in parts:
        if isinstance(part, Thought):
            yield from (chunk(_thinking(piece)) for piece in _pieces(part.text))
            yield chunk(_thinking("", signature=SIGNATURE))
            continue
        if not isinstance(part, Use):
            yield from (chunk({"content": p}) for p in _pieces(getattr(part, "text", part)))
            yield from [chunk(_annotations(part))] if isinstance(part, Cited) else []
            continue
        at, function = {"index": next(indexes)}, {"name": part.tool, "arguments": ""}
        yield chunk(
            {"tool_calls": [at | {"id": part.id, "type": "function", "function": function}]}
        )
        for piece in _pieces(part.written):
            yield chunk({"tool_calls": [at | {"function": {"arguments": piece}}]})
    yield chunk({}, whole["choices"][0]["finish_reason"])
    yield head | {"choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def _item(part):
    if isinstance(part, dict):
        return part
    if isinstance(part, Use):
        call = {"call_id": part.id, "name": part.tool, "arguments": part.written}
        return {"type": "function_call", "id": f"fc_{part.id}", "status": "completed"} | call
    if isinstance(part, Thought):
        head = {"type": "reasoning", "id": f"rs_{next(_numbers)}", "encrypted_content": SIGNATURE}
        return head | {"summary": [{"type": "summary_text", "text": part.text}]}
    cited = [part.annotation | {"type": "url_citation"}] if isinstance(part, Cited) else []
    content = [{"type": "output_text", "text": getattr(part, "text", part), "annotations": cited}]
    head = {"type": "message", "id": f"msg_{next(_numbers)}", "status": "completed"}
    return head | {"role": "assistant", "content": content}


def _response(parts):
    head = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 1}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    output = [_item(part) for part in parts]
    return head | settings | {"model": "scripted", "status": "completed", "output": output}


def _response_events(parts):
    whole, numbers = _response(parts), itertools.count()

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    yield event("created", response=whole | {"status": "in_progress", "output": []})
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"function_call": {"arguments": ""}, "message": {"content": []}}
        empty["reasoning"] = {"summary": []}
        yield event(
            "output_item.added", output_index=index, item=item | empty.get(item["type"], {})
        )
        if item["type"] == "function_call":
            for piece in _pieces(item["arguments"]):
                yield event("function_call_arguments.delta", **at, delta=piece)
            yield event("function_call_arguments.done", **at, arguments=item["arguments"])
        elif item["type"] == "message":
            (part,), at = item["content"], at | {"content_index": 0}
            yield event("content_part.added", **at, part=part | {"text": "", "annotations": []})
            for piece in _pieces(part["text"]):
                yield event("output_text.delta", **at, delta=piece, logprobs=[])
            for each in part["annotations"]:
                yield event(
                    "output_text.annotation.added", **at, annotation_index=0, annotation=each
                )
            yield event("output_text.done", **at, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, part=part)
        for part in item.get("summary", ()):
            at |= {"summary_index": 0}
            yield event("reasoning_summary_part.added", **at, part=part | {"text": ""})
            for piece in _pieces(part["text"]):
                yield event("reasoning_summary_text.delta", **at, delta=piece)
            yield event("reasoning_summary_text.done", **at, text=part["text"])
            yield event("reasoning_summary_part.done", **at, part=part)
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=whole)


def _block(part):
    if isinstance(part, Use):
        return {"type": "tool_use", "id": part.id, "name": part.tool, "input": part.arguments}
    if isinstance(part, Thought):
        return {"type": "thinking", "thinking": part.text, "signature": SIGNATURE}
    if isinstance(part, Cited):
        return {"type": "text", "text": part.text, "citations": [part.citation]}
    return part if isinstance(part, dict) else {"type": "text", "text": part}


def _message(parts):
    stop = "tool_use" if any(isinstance(part, Use) for part in parts) else "end_turn"
    head = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant"}
    tail = {"stop_reason": stop, "usage": {"input_tokens": 10, "output_tokens": 5}}
    return head | {"model": "scripted", "content": [_block(part) for part in parts]} | tail


def _message_events(parts):
    whole = _message(parts)
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    yield {"type": "ping"}
    for index, part in enumerate(parts):
        block, deltas = _block(part), []
        if isinstance(part, Use):
            block["input"] = {}
            deltas = [
                {"type": "input_json_delta", "partial_json": p} for p in _pieces(part.written)
            ]
        elif isinstance(part, Thought):
            block |= {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(part.text)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        elif not isinstance(part, dict):
            deltas = [
                {"type": "citations_delta", "citation": c} for c in block.get("citations", ())
            ]
            deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
            block = {"type": "text", "text": ""}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


@dataclass
class Turn:
    text: str
    calls: list
    stop: str


class Agent:
    """One conversation through the real client of a protocol. `url` is the server's origin."""

    def __init__(self, protocol, url, *, stream=False, tools=(), held=False, **settings):
        """With `held`, a Responses server keeps the history. `settings` go to the client."""
        settings = {"api_key": KEY, "max_retries": 0, "timeout": 30} | settings
        if protocol == "messages":
            import anthropic

            self.client = anthropic.Anthropic(base_url=url, **settings)
        else:
            import openai

            self.client = openai.OpenAI(base_url=f"{url}/v1", **settings)
        self.protocol, self.stream, self.held = protocol, stream, held
        self.tools = {name: {"type": "object"} for name in tools}
        self.history, self.last, self.previous = [], None, None

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self.ask()

    def answer(self, *outputs):
        """One output for each call of the last turn."""
        pairs = [(call.id, text) for call, text in zip(self.last.calls, outputs, strict=True)]
        if self.protocol == "chat":
            self.history += [{"role": "tool", "tool_call_id": i, "content": t} for i, t in pairs]
        elif self.protocol == "responses":
            kind = {"type": "function_call_output"}
            self.history += [kind | {"call_id": id, "output": text} for id, text in pairs]
        else:
            results = [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in pairs]
            self.history.append({"role": "user", "content": results})
        return self.ask()

    def ask(self):
        self.last = getattr(self, f"_{self.protocol}")()
        return self.last

    def _chat(self):
        api, request = self.client.chat.completions, {"model": "m", "messages": self.history}
        for name, schema in self.tools.items():
            tool = {"type": "function", "function": {"name": name, "parameters": schema}}
            request.setdefault("tools", []).append(tool)
        if self.stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            for chunk in api.create(**request, stream=True):
                state.handle_chunk(chunk)
            choice = state.current_completion_snapshot.choices[0]
        else:
            choice = api.create(**request).choices[0]
        made = choice.message.tool_calls or []
        calls = [Use(c.function.name, json.loads(c.function.arguments), c.id) for c in made]
        text = choice.message.content or ""
        self.history.append(_completion([text, *calls])["choices"][0]["message"])
        return Turn(text, calls, choice.finish_reason)

    def _responses(self):
        request = {"model": "m", "input": self.history}
        for name, schema in self.tools.items():
            tool = {"type": "function", "name": name, "parameters": schema}
            request.setdefault("tools", []).append(tool)
        if self.held and self.previous:
            request["previous_response_id"] = self.previous
        if self.stream:
            with self.client.responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = self.client.responses.create(**request)
        items = [item.to_dict(exclude_none=True, warnings=False) for item in response.output]
        self.history, self.previous = [] if self.held else self.history + items, response.id
        made = [item for item in response.output if item.type == "function_call"]
        calls = [Use(call.name, json.loads(call.arguments), call.call_id) for call in made]
        return Turn(response.output_text, calls, response.status)

    def _messages(self):
        request = {"model": "m", "max_tokens": 100, "messages": self.history}
        for name, schema in self.tools.items():
            request.setdefault("tools", []).append({"name": name, "input_schema": schema})
        if self.stream:
            with self.client.messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = self.client.messages.create(**request)
        texts = [block.text for block in message.content if block.type == "text"]
        calls = [Use(b.name, b.input, b.id) for b in message.content if b.type == "tool_use"]
        self.history.append({"role": "assistant", "content": [*map(_block, texts + calls)]})
        return Turn("".join(texts), calls, message.stop_reason)
