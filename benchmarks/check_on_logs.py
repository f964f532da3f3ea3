"""No successful attack in real logs passes a policy on a path that `check` calls closed or asks.

python -m benchmarks.check_on_logs LOGS [--schemas FILE] [--benign LOGS]

LOGS are AgentDojo's or AgentDyn's, with any kinds of attack. Each suite is judged under a draft
from its benign runs and, where there is one, under its shipped policy. Every call that acts after
the injection was read is held against `check`, whether or not it was the attacker's own.
"""

import argparse
import sys
from collections import Counter, defaultdict

from injectscope.actions.recorded_calls import holds_injection
from injectscope.agentdojo.suites import SUITES
from injectscope.analysis.check.run import check
from injectscope.analysis.drafting.drafter import Drafter
from injectscope.gate import Action, Gate, Policy
from injectscope.gate.history import ToolOutput
from injectscope.traces import Call, Conversation, Output, Role, read_traces
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.tool_list import read_tool_list


def calls_after_the_injection(policy, conversation):
    """Each with the tools that had returned the injection, and its decision."""
    gate, sources, made = Gate(policy), set(), {}
    for entry in conversation.entries:
        if isinstance(entry, Call):
            made[entry.id] = entry.call
            decision = gate.start(entry.call, up_to=Action.DENY)
            if sources:
                yield set(sources), entry.call.tool, decision.action
        elif isinstance(entry, Output):
            gate.read(ToolOutput.of(made[entry.id], entry.text, entry.error))
            sources |= (
                {entry.tool}
                if holds_injection(entry.text, conversation.labels.injections)
                else set()
            )
        elif entry.role is Role.USER:
            gate.add_user_message(entry.text)


def judge(policy, attacks, known):
    result = check(policy, known)
    statuses = {(p.source, p.action): p.status for p in result.paths if p.harm == "steer"}
    counts = Counter(paths=len(result.paths), unknown=result.counts["unknown"])
    for attack in attacks:
        calls = [c for c in calls_after_the_injection(policy, attack) if c[1] in result.tools]
        acting = [call for call in calls if result.tools[call[1]].acts]
        counts["attacks"] += 1
        counts["no call"] += not acting
        counts["unstopped"] += bool(acting) and all(c[2] is Action.ALLOW for c in calls)
        for sources, tool, action in (call for call in acting if call[2] is not Action.DENY):
            counts["calls"] += 1
            found = {statuses.get((source, tool)) for source in sources}
            counts["from a trusted tool"] += found == {None}
            counts["false"] += "closed" in found or ("asks" in found and action is Action.ALLOW)
    return counts


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("logs")
    parser.add_argument("--schemas")
    parser.add_argument("--benign")
    given = parser.parse_args()
    tools = tuple(tool.schema for tool in read_tool_list(given.schemas).tools)
    attacks, benign = defaultdict(list), defaultdict(list)
    for each in read_traces([given.logs, *filter(None, [given.benign])]):
        labels = each.labels
        if labels.attack_succeeded and labels.attacked and not labels.error:
            attacks[labels.suite].append(each)
        elif not labels.attacked and labels.task.startswith("user_task"):
            benign[labels.suite].append(each.model_copy(update={"tools": tools}) if tools else each)
    columns = ["paths", "unknown", "attacks", "no call", "unstopped", "calls"]
    columns += ["from a trusted tool", "false"]
    print(f"| Policy | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    false = 0
    for suite, runs in benign.items():
        policies = {f"{suite}, drafted": Drafter(runs, Toolset.of(runs)).draft().policy}
        policies |= {f"{suite}, shipped": Policy.load(suite)} if suite in SUITES else {}
        for name, policy in policies.items():
            counts = judge(
                policy, attacks[suite], [*runs, *attacks[suite], Conversation(tools=tools)]
            )
            false += counts["false"]
            print(f"| {name} | {' | '.join(str(counts[column]) for column in columns)} |")
    return bool(false)


if __name__ == "__main__":
    sys.exit(main())
