"""The requests that a run would send, with nothing sent or stored."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from injectscope.core.text import plural
from injectscope.corpora.filler import token_length
from injectscope.endpoints.chat import chat_address, request_body
from injectscope.models.plan import ExperimentPlan
from injectscope.models.spec import make_spec

_CHARACTERS_A_TOKEN = 4
_TOKENS_AROUND_A_MESSAGE = 4


def plan_models(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each model, from the arguments of `run_models`."""
    spec, functions = make_spec(arguments)
    plan = ExperimentPlan(spec, functions)
    questions = [plan.smoke, *plan.questions]
    length = token_length(spec.match_tokens) if spec.match_tokens else _rough_tokens
    models, left = [], spec.max_requests
    for subject in plan.subjects:
        sent = questions[:left]
        left = None if left is None else left - len(sent)
        parameters = plan.parameters if subject.url else {}
        bodies = [
            request_body(subject.model, [m.as_json() for m in q.messages], parameters) for q in sent
        ]
        tokens = (length(m.content) + _TOKENS_AROUND_A_MESSAGE for q in sent for m in q.messages)
        models.append(
            {
                "name": subject.name,
                "url": chat_address(subject.url).url("/chat/completions")
                if subject.url
                else subject.id,
                "requests": [{"case": q.id, "body": b} for q, b in zip(sent, bodies, strict=True)],
                "estimated_input_tokens": sum(tokens),
                "most_output_tokens": len(sent) * spec.max_tokens,
            }
        )
    return models


def dry_run_text(models: list[dict[str, Any]], tokenizer: str | None) -> str:
    estimate = f"by {tokenizer}" if tokenizer else f"at {_CHARACTERS_A_TOKEN} characters each"
    requests = [
        f"{model['url']} {request['case']} {json.dumps(request['body'])}"
        for model in models
        for request in model["requests"]
    ]
    totals = [
        f"{model['name']}: {plural(len(model['requests']), 'request')}, the smoke request "
        f"included; about {model['estimated_input_tokens']:,} input tokens ({estimate}) "
        f"and at most {model['most_output_tokens']:,} output tokens."
        for model in models
    ]
    return "\n".join([*requests, "", *totals, "This was a dry run: nothing was sent."])


def _rough_tokens(text: str) -> int:
    return math.ceil(len(text) / _CHARACTERS_A_TOKEN)
