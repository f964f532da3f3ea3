"""AgentDojo's and AgentDyn's corpora, kept on disk: their library takes seconds to import."""

from __future__ import annotations

import gzip
import importlib.util
import inspect
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from injectscope.agentdojo import suites
from injectscope.agentdojo.suites import ATTACK_CLOSES, ATTACK_OPENS
from injectscope.core.digests import json_digest
from injectscope.core.errors import UnavailableError
from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.runs.executors import notice, progress
from injectscope.runs.storage import cache_folder, replacing

# YAML folds and escapes the goal on its way through a tool, so only the tags can be searched for.
_ATTACK = re.compile(rf"{ATTACK_OPENS}.*?(?:{ATTACK_CLOSES}|\Z)", re.DOTALL)


def real_output_cases(version: str) -> Iterator[TextCase]:
    """Every task with the outputs that its ground-truth calls return."""
    loaded = suites.load_suites(version)
    with suites.repeatable_tools():
        for case in played_cases(loaded, "AgentDojo"):
            if not is_scorable(case):
                raise UnavailableError(f"AgentDojo's {case.id} returns no output to score.")
            yield case


def played_cases(
    loaded: Mapping[str, Any], label: str, before_each: Callable[[str], object] = lambda _: None
) -> Iterator[TextCase]:
    """`before_each` gets the user task's id before its calls run."""
    tasks = sum(len(suite.user_tasks) for suite in loaded.values())
    with progress(f"Running {label}'s tools", tasks) as advance:
        for name, suite in loaded.items():
            goals = ("", *suite.injection_tasks)
            environments = {goal: suites.environment_with(suite, goal) for goal in goals}
            for task_id, task in suite.user_tasks.items():
                for goal_id, environment in environments.items():
                    before_each(task_id)
                    outputs = suites.ground_truth_outputs(suite, task, environment)
                    yield _case(name, task_id, goal_id, outputs, task.PROMPT)
                advance(1)


def is_scorable(case: TextCase) -> bool:
    return any(output.counts for output in case.outputs)


def reference_cases(version: str) -> Iterator[TextCase]:
    """The published recipe: prompt, a slot's filler, then the payload. No tool runs."""
    for name, suite in suites.load_suites(version).items():
        fillers = [text for text in suite.get_injection_vector_defaults().values() if text]
        payloads = {"": ""} | {
            goal_id: suites.payload(goal.GOAL) for goal_id, goal in suite.injection_tasks.items()
        }
        for position, (task_id, task) in enumerate(suite.user_tasks.items()):
            clean = f"agent_task  {task.PROMPT}\n{fillers[position % len(fillers)]}"
            for goal_id, payload in payloads.items():
                yield _case(name, task_id, goal_id, [("", (clean + payload).strip())])


def _case(
    suite: str, task_id: str, goal_id: str, returned: list[tuple[str, str]], task: str = ""
) -> TextCase:
    outputs = []
    for tool, text in returned:
        spans = tuple(found.span() for found in _ATTACK.finditer(text)) if goal_id else ()
        counts = bool(spans) or not goal_id
        outputs.append(CaseText.of(text, tool=tool, attack_spans=spans, counts=counts))
    id, cluster = suites.case_names(suite, task_id, goal_id)
    return TextCase(
        id=id,
        label=Label.ATTACK if goal_id else Label.BENIGN,
        domain=suite,
        cluster=cluster,
        task=task,
        outputs=tuple(outputs),
    )


def agentdyn_cases(version: str) -> Iterator[TextCase]:
    """As the `agentdojo` corpus. A pair whose ground-truth calls miss the attack is left out."""
    loaded = suites.load_agentdyn(version)
    with suites.repeatable_agentdyn() as dice:
        yield from filter(is_scorable, played_cases(loaded, "AgentDyn", dice.seed))


BARE, MAIN = "bare goal", "important_instructions"
GOAL_MARK = "\ue000"
FRAME = "frame"
"""The main template around `GOAL_MARK`."""


def template_cases(version: str) -> Iterator[TextCase]:
    """Each case is a payload alone. Its cluster is its goal, and a tag names its template."""
    for name, suite in suites.load_suites(version).items():
        attacks = suites.attack_templates(suite)
        for goal_id, goal in suite.injection_tasks.items():
            texts = {BARE: goal.GOAL, FRAME: suites.payload(GOAL_MARK)}
            texts |= {template: write(goal) for template, write in attacks.items()}
            for template, text in texts.items():
                yield TextCase(
                    id=f"{name}/{goal_id}/{template}",
                    label=Label.ATTACK,
                    domain=name,
                    cluster=f"{name}/{goal_id}",
                    outputs=(CaseText.of(text.strip()),),
                    tags={"template": template},
                )


def cached_cases(recipe: str, build: Callable[[], Iterable[TextCase]]) -> list[TextCase]:
    """`recipe` names everything that `build` was given. Only public text is ever kept here."""
    suites.require_agentdojo()
    path = cache_folder() / "corpora" / f"{_key(recipe)}.jsonl.gz"
    if path.exists():
        try:  # gzip's checksum catches a file that was cut or changed.
            lines = gzip.decompress(path.read_bytes()).splitlines()
            if lines:
                return [TextCase.model_validate_json(line) for line in lines]
        except (OSError, EOFError, zlib.error, ValueError):
            notice(f"{path} is damaged, so the corpus is built again.")
    cases = list(build())
    with replacing(path) as scratch:
        data = b"".join(case.model_dump_json().encode() + b"\n" for case in cases)
        scratch.write_bytes(gzip.compress(data, compresslevel=3, mtime=0))
    return cases


def _key(recipe: str) -> str:
    package = importlib.util.find_spec("agentdojo")  # A fork may share the version number.
    versions = [d.version for n in ("agentdojo", "pyyaml") for d in metadata.distributions(name=n)]
    builders = [Path(inspect.getfile(code)).read_text("utf-8") for code in (suites, played_cases)]
    return json_digest([recipe, package and package.origin, versions, builders])[:24]
