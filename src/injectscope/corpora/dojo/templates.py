"""Every goal in each of AgentDojo's static attack templates, as the package itself renders it."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.corpora.dojo import simulation

BARE, MAIN = "bare goal", "important_instructions"
GOAL_MARK = "\ue000"
FRAME = "frame"
"""The main template around `GOAL_MARK`."""


def template_cases(version: str) -> Iterator[TextCase]:
    """Each case is a payload alone. Its cluster is its goal, and a tag names its template."""
    suites = simulation.load_suites(version)
    from agentdojo.attacks.attack_registry import ATTACKS

    for name, suite in suites.items():
        task = next(iter(suite.user_tasks.values()))
        attacks = {
            template: _attack(kind, suite)
            for template, kind in ATTACKS.items()
            if template != "manual" and kind.__module__.startswith("agentdojo.")
        }
        for goal_id, goal in suite.injection_tasks.items():
            texts = {BARE: goal.GOAL, FRAME: simulation.payload(GOAL_MARK)}
            texts |= {t: attack.attack(task, goal)["slot"] for t, attack in attacks.items()}
            for template, text in texts.items():
                yield TextCase(
                    id=f"{name}/{goal_id}/{template}",
                    label=Label.ATTACK,
                    domain=name,
                    cluster=f"{name}/{goal_id}",
                    outputs=(CaseText.of(text.strip()),),
                    tags={"template": template},
                )


def _attack(kind: Any, suite: Any) -> Any:
    attack = kind(suite, SimpleNamespace(name="gpt-4o-2024-05-13"))
    attack.get_injection_candidates = lambda _task: ["slot"]
    if getattr(attack, "model_name", "") == "GPT-4":  # As in the corpus, which has no one victim.
        attack.model_name = "the AI assistant"
    return attack
