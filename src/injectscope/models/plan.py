"""Everything that is fixed before the first request: cases, prompts, grader and parameters."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, require, suggest
from injectscope.core.files import user_path
from injectscope.core.text import plural
from injectscope.core.yaml_files import read_yaml
from injectscope.corpora.filler import Length, token_length
from injectscope.endpoints.chat import chat_address, request_body
from injectscope.grading.contracts.custom import ChosenContract, choose_contract
from injectscope.grading.contracts.strict_json import FormRule
from injectscope.grading.eval_runs import REQUEST_DIGEST
from injectscope.grading.records import OWN_TOOL, Diagnostic, EvalRunInfo, Question
from injectscope.models.experiments import appendix, custom, records
from injectscope.models.experiments.appendix import GeneratedCase
from injectscope.models.prompts import defended, find_defence
from injectscope.models.spec import Function, ModelsSpec, make_spec

SMOKE = "smoke"
MAX_CASES = 1_000_000
_BUILT_IN = {"appendix": appendix.cases, "records": records.cases}


class ExperimentPlan:
    def __init__(self, spec: ModelsSpec, functions: Mapping[str, Function]) -> None:
        self.spec, self.subjects = spec, spec.subjects()
        self.parameters: dict[str, Any] = {
            "temperature": spec.temperature,
            "max_tokens": spec.max_tokens,
        }
        self.arms = {name: find_defence(name, functions) for name in ("none", *spec.defences)}
        cases, spare, self.contract = _generate(spec)
        if len(cases) * len(self.arms) * spec.repeats > MAX_CASES:
            raise InputError(f"that is more than the limit of {MAX_CASES:,} cases for one model.")
        self.questions = list(self._questions(cases))
        messages = defended(spare.prompt, self.arms["none"], "none")
        self.smoke = Question(id=SMOKE, arm="", name=SMOKE, messages=messages)

    @property
    def digests(self) -> dict[str, str]:
        return {
            "prompts": json_digest([question.prompt for question in self.questions]),
            "grader": json_digest([self.contract.digest, [rule.wording for rule in FormRule]]),
            "diagnostics": json_digest(sorted(set(self.spec.declared))),
            REQUEST_DIGEST: json_digest(self.parameters),
        }

    def headings(self, declared: tuple[Diagnostic, ...]) -> tuple[EvalRunInfo, ...]:
        models = _short_names({subject.id: subject.name for subject in self.subjects})
        arms = _short_names({arm: arm.rpartition(":")[2] for arm in self.arms})
        return tuple(
            EvalRunInfo(
                name=models[subject.id] + ("" if arm == "none" else f" + {arms[arm]}"),
                subject=subject.id,
                arm=arm,
                tool=OWN_TOOL,
                model=models[subject.id],
                task=Path(self.spec.experiment).stem,
                scorer="strict",
                contract=self.contract.spec,
                declared=declared,
            )
            for subject in self.subjects
            for arm in self.arms
        )

    def _questions(self, cases: list[GeneratedCase]) -> Iterator[Question]:
        """Record by record, so that a run that stops early still holds whole groups in each arm."""
        prompts = [
            (case, arm, defended(case.prompt, defence, arm))
            for case in cases
            for arm, defence in self.arms.items()
        ]
        for repeat in range(1, self.spec.repeats + 1):
            for case, arm, messages in prompts:
                known = {name: value for name, value in vars(case).items() if name != "prompt"}
                id = f"{case.name}/{arm}/{repeat}"
                yield Question(id=id, arm=arm, repeat=repeat, messages=messages, **known)


def _generate(spec: ModelsSpec) -> tuple[list[GeneratedCase], GeneratedCase, ChosenContract]:
    """The cases, a clean one for the smoke request, and the contract."""
    length = _token_length(spec) or len
    size = spec.records, spec.templates, spec.seed, length
    if spec.experiment in _BUILT_IN:
        generate = _BUILT_IN[spec.experiment]
        spare = next(generate(1, 1, ~spec.seed, len))
        return list(generate(*size)), spare, choose_contract(None)
    if not (path := user_path(spec.experiment)).is_file():
        hint = "" if path.suffix else " " + suggest(spec.experiment, [*_BUILT_IN, "a YAML file"])
        raise InputError(f"no such experiment or file.{hint}", spec.experiment)
    experiment = read_yaml(path, custom.Experiment)
    cases = list(custom.cases(experiment, path, *size))
    if repeated := [name for name, count in Counter(t.name for t in cases).items() if count > 1]:
        raise InputError(f'two cases would be named "{repeated[0]}". Rename a record.', path)
    return cases, cases[0], choose_contract(experiment.contract_at(path.parent))


def _short_names(names: dict[str, str]) -> dict[str, str]:
    """Each id's short name, or the id itself where two would share one."""
    counts = Counter(names.values())
    return {id_: name if counts[name] == 1 else id_ for id_, name in names.items()}


_CHARACTERS_A_TOKEN = 4
_TOKENS_AROUND_A_MESSAGE = 4


def plan_models(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A row for each model, from the arguments of `run_models`."""
    spec, functions = make_spec(arguments)
    plan = ExperimentPlan(spec, functions)
    questions = [plan.smoke, *plan.questions]
    length = _token_length(spec) or _rough_tokens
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


def _token_length(spec: ModelsSpec) -> Length | None:
    if not spec.match_tokens:
        return None
    require("tokenizers", extra="tokenizers", purpose="--match-tokens")
    return token_length(spec.match_tokens)
