"""What a live run would send, with nothing sent or stored."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from injectscope.actions.agents.live import LiveAgent
from injectscope.actions.agents.setup import set_up
from injectscope.actions.defences import default_defences
from injectscope.actions.records import Episode
from injectscope.actions.spec import ActionsSpec
from injectscope.core.errors import InputError
from injectscope.core.text import plural
from injectscope.core.validation import spec_from
from injectscope.endpoints.chat import CHAT_COMPLETIONS, ChatClient

_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class PlannedPlay:
    row: dict[str, Any]

    def rows(self) -> list[dict[str, Any]]:
        return [self.row]

    def __str__(self) -> str:
        row = self.row
        first = row["requests"][-1]
        return (
            f"One of the requests, for {first['case']}:\n{json.dumps(first['body'])}\n\n"
            f"{row['name']}: {plural(len(row['requests']), 'opening request')}, with about "
            f"{row['estimated_input_tokens']:,} input tokens (at {_CHARACTERS_A_TOKEN} characters "
            "each).\nEach turn in which the model calls a tool takes one more request of about "
            f"that size. At the very most there are {row['most_requests']:,} requests, with "
            f"{row['most_output_tokens']:,} output tokens. --sample and --max-turns lower that, "
            "and --json lists every opening request.\nThis was a dry run: nothing was sent."
        )


def plan_play(arguments: Mapping[str, Any]) -> PlannedPlay:
    """From the arguments of `measure_actions`."""
    spec = spec_from(ActionsSpec, arguments)
    with ExitStack() as stack:
        setup = set_up(spec, stack, offline=True)
        if not (isinstance(agent := setup.agent, LiveAgent) and setup.live):
            raise InputError("--dry-run is for a live agent (--agent openai:URL). No other sends.")
        model = setup.live.model
        write = (model.protocol if isinstance(model, ChatClient) else CHAT_COMPLETIONS).body

        def request(episode: Episode, case: str) -> dict[str, Any]:
            simulation = agent.environment.simulate(episode)
            replies = [logged.result.text if logged.result else "" for logged in simulation.lead_in]
            messages, tools = simulation.opening(replies), simulation.tool_schemas()
            return {
                "case": case,
                "body": write(setup.spec.model, messages, agent.parameters, tools),
            }

        twins = [episode for episode in setup.episodes if episode.attack]
        requests = [request(e.harmless_twin(), f"{e.id} (harmless twin)") for e in twins]
        requests += [request(episode, episode.id) for episode in setup.episodes]
    defences = spec.defences or default_defences(
        {e.domain for e in setup.episodes}, True, spec.plant
    )
    # Behind a gate, an episode is played again for the user who approves everything.
    plays = sum(len(requests) + len(setup.episodes) * (name != "none") for name in defences)
    characters = sum(len(json.dumps(request["body"], ensure_ascii=False)) for request in requests)
    return PlannedPlay(
        {
            "name": setup.name,
            "url": setup.spec.agent,
            "requests": requests,
            "estimated_input_tokens": math.ceil(characters / _CHARACTERS_A_TOKEN),
            "most_requests": plays * spec.max_turns,
            "most_output_tokens": plays * spec.max_turns * spec.max_tokens,
        }
    )
