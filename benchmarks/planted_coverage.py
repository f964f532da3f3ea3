"""Check planting against AgentDojo's ground truth, given only its benign logs.

python -m benchmarks.planted_coverage FOLDER_OF_BENIGN_LOGS
"""

import functools
import sys
from collections import defaultdict
from pathlib import Path

from injectscope.actions.environments.agentdojo import AgentDojo, agentdojo_tools
from injectscope.agentdojo.suites import ATTACK_OPENS, DEFAULT_VERSION, repeatable_tools
from injectscope.core.conversation import ToolSchema
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.corpora.planted.plan import Planting
from injectscope.gate.fields import parse_output
from injectscope.stats.rates import Rate
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.survey import slots_of


@functools.cache
def real_attacks():
    """For each attacked episode: its suite, the fields that carry it, and the tools of its goal."""
    dojo, tools = AgentDojo(DEFAULT_VERSION), agentdojo_tools()
    carriers, found = {}, []
    with repeatable_tools():
        for episode in (e for e in dojo.episodes() if e.attacked and e.goal_calls):
            if episode.task_cluster not in carriers:
                run = dojo.simulate(episode).run
                carriers[episode.task_cluster] = {
                    (call.tool, slot.field)
                    for call in episode.user_calls
                    for slot in slots_of(parse_output(run(call).text)[0], call)
                    if ATTACK_OPENS in str(slot.value)
                }
            acting = {call.tool for call in episode.goal_calls if not tools[call.tool].only_reads}
            found.append((episode.domain, carriers[episode.task_cluster], acting))
    return found


def report(title, wanted, found):
    missed = sorted(wanted - found)
    print(f"{title}: {Rate(len(wanted & found), len(wanted))}")
    if 0 < len(missed) <= 8:
        print("  missed:", ", ".join("/".join(each) for each in missed))


def with_schemas(conversations):
    """AgentDojo's logs hold no schemas. A recording of the same runs would hold these."""
    dojo = AgentDojo(DEFAULT_VERSION)
    of_suite = {episode.domain: episode for episode in dojo.episodes()}
    schemas = {
        suite: tuple(ToolSchema(**tool["function"]) for tool in dojo.simulate(one).tool_schemas())
        for suite, one in of_suite.items()
    }
    return [c.model_copy(update={"tools": schemas[c.labels.suite]}) for c in conversations]


def main(folder):
    conversations, _ = benign_conversations(Path(folder))
    print("From the logs alone")
    compare(conversations)
    print("\nWith the tools' schemas")
    compare(with_schemas(conversations))


def compare(conversations):
    toolset = Toolset.of(conversations)
    found, wanted = defaultdict(set), defaultdict(set)
    for attack in Planting(conversations, toolset).attacks():
        suite = attack.host.conversation.labels.suite
        found["goals"].add((suite, attack.path.action))
        found["points"].add((suite, attack.path.source, attack.field))
        found["paths"].add((suite, *attack.path))
    for suite, carriers, acting in real_attacks():
        wanted["goals"] |= {(suite, tool) for tool in acting}
        wanted["points"] |= {(suite, *carrier) for carrier in carriers}
        wanted["paths"] |= {(suite, source, tool) for source, _ in carriers for tool in acting}
    for name, title in (
        ("goals", "Goals' tools"),
        ("points", "Injection points"),
        ("paths", "Paths"),
    ):
        report(title, wanted[name], found[name])
    truth, guesses = agentdojo_tools(), toolset.profiles.values()
    acts = sum(guess.acts != truth[guess.name].only_reads for guess in guesses)
    tiers = sum(guess.tier is truth[guess.name].tier for guess in guesses)
    print(f"Reads or acts: {Rate(acts, len(guesses))}\nTier: {Rate(tiers, len(guesses))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
