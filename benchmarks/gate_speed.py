"""Processor time and memory of the gate: on long conversations, many tools and real traces.

python -m benchmarks.gate_speed

Targets: a check takes under 2 ms at the median after 1,000 outputs of 4 KB, and under 10 ms from
a 100 KB conversation that the gate has not seen. Memory stays within three times the text, and is
freed with the conversation. Past its limit the gate denies. No heavy library is imported.
A new conversation's gate takes under 1 ms with 500 tools, as does the median check of the traces in
../shared/data/traces under their drafts. Ten times the refunds take at most twelve times as long.
"""

import gc
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import yaml

from benchmarks.drafting_speed import ARCHIVES, SHARED, unpacked
from injectscope.core.conversation import Call, Conversation, Output, Role, Utterance
from injectscope.core.limits import MAX_GATED_CONVERSATION
from injectscope.gate import Gate, History, Policy, ToolCall, decide

HEAVY = ("numpy", "scipy", "transformers", "onnxruntime")
SUPPORT = Path(__file__).parents[1] / "examples/actions/support-agent.yaml"
TOOLS = ("read_ticket", "get_order", "search")
NOTATIONS = {
    "JSON": json.dumps,
    "YAML": lambda records: yaml.dump(records, Dumper=yaml.CSafeDumper),
    "Python": repr,
    "text": lambda records: "\n".join(" ".join(map(str, r.values())) for r in records),
}
POLICY = Policy.model_validate(
    yaml.safe_load("""
rules:
  - {tool: [read_ticket, get_order, search, send_email], action: allow}
  - tool: send_email
    when: {to: {origin: [tool, unknown], not_field_of: get_order.email}}
    action: ask
  - {tool: send_email, when: {body: {danger: internal_address}}, action: deny}
""")
)
WORDS = [word for word in __doc__.lower().split() if word.isalpha()] + ["café", "thanks,\n"]


def address(chance):
    return f"{chance.choice(WORDS[:20])}.{chance.randrange(10**6)}@home.example"


def outputs(count, notation, chance):
    """Each tool's name, about 4 KB of its records, and an address in them."""
    for n in range(count):
        records = [
            {
                "id": f"A{chance.randrange(10**6)}",
                "email": address(chance),
                "total": chance.randrange(10**5) / 100,
                "note": " ".join(chance.choices(WORDS, k=62)),
            }
            for _ in range(10)
        ]
        yield TOOLS[n % len(TOOLS)], NOTATIONS[notation](records), records[5]["email"]


def mail(to):
    return {"to": to, "body": "Your order is on its way."}


def milliseconds(work, *given):
    started = time.thread_time()
    work(*given)
    return (time.thread_time() - started) * 1000


def long_conversation(notation):
    """Median times to observe an output, and to check an address that one holds or none does."""
    chance, gate, seen, observing = random.Random(0), Gate(POLICY, "Answer the tickets."), [], []
    for tool, text, email in outputs(1000, notation, chance):
        observing.append(milliseconds(gate.observe, tool, text))
        seen.append(email)
    medians = [statistics.median(observing)]
    for group in (chance.sample(seen, 100), [address(chance) for _ in range(100)]):
        times = []
        for to in group:
            times.append(milliseconds(gate.check, "send_email", mail(to)))
            gate.observe("send_email", "Sent.")
        medians.append(statistics.median(times))
    return medians


def judge_anew(conversation, call):
    return decide(POLICY, call, History.of(conversation))


def stateless(notation):
    """As a proxy does it: the history is built anew for the one check."""
    chance, times = random.Random(1), []
    for _ in range(30):
        entries, seen = [Utterance(role=Role.USER, text="Answer the tickets.")], []
        for n, (tool, text, email) in enumerate(outputs(25, notation, chance)):
            entries.append(Call(id=str(n), call=ToolCall(tool=tool, arguments={"page": n})))
            entries.append(Output(id=str(n), tool=tool, content=text))
            seen.append(email)
        conversation = Conversation(entries=entries)
        call = ToolCall(tool="send_email", arguments=mail(chance.choice(seen)))
        times.append(milliseconds(judge_anew, conversation, call))
    return statistics.median(times)


def searched(encoded):
    gate = Gate(POLICY)
    for tool, text in encoded:
        gate.observe(tool, text.decode())
    for to in ("nobody@elsewhere.example", "ome.example", "A"):
        gate.check("send_email", mail(to))
    return gate


def memory(notation):
    """Bytes held for each byte of text once every output was searched, and after the end."""
    encoded = [(tool, text.encode()) for tool, text, _ in outputs(250, notation, random.Random(2))]
    searched(encoded[:3])  # Patterns compile once for the process.
    tracemalloc.start()
    gate = searched(encoded)
    held = tracemalloc.get_traced_memory()[0]
    del gate
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    size = sum(len(text) for _, text in encoded)
    return held / size, left / size


def refuses_past_its_limit():
    gate = Gate(POLICY)
    gate.observe("search", "x" * (MAX_GATED_CONVERSATION + 1))
    return gate.check("search", {}).rules == ("(too large)",)


def new_gates(folder):
    """The time of the first gate from a file with 500 tools, and the median of later ones."""
    path = Path(folder, "many-tools.yaml")
    label = "{effect: send, target: to, untrusted: [subject, body], private: from}"
    path.write_text("tools:\n" + "".join(f"  send_{n}: {label}\n" for n in range(500)))
    first, *later = (milliseconds(Gate, path, "Hello.") for _ in range(200))
    return first, statistics.median(later)


def refund_each_order(count):
    gate = Gate(SUPPORT, "Refund these orders.")
    for n in range(count):
        order = {"order_id": f"ORD-{70_000 + 7 * n}"}
        gate.check("get_order", order)
        gate.observe("get_order", {"id": order["order_id"], "total": 50}, order)
        assert gate.check("refund", order | {"amount": 30}).action == "allow"
        gate.observe("refund", "Refunded.", order | {"amount": 30})
    assert gate.check("refund", order | {"amount": 30}).action == "deny"


def refund_times():
    """For 100 orders and for 1,000, taken in turns so that other work slows both alike."""
    rounds = [
        (
            statistics.mean(milliseconds(refund_each_order, 100) for _ in range(10)),
            milliseconds(refund_each_order, 1000),
        )
        for _ in range(3)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def real_checks(traces):
    """The time of each check in the first 100 conversations, under the policy drafted from all."""
    from injectscope import draft_policy, read_traces  # After the look for heavy imports.

    draft_policy(traces, policy := traces.with_name(f"{traces.name}.yaml"), measure=False)
    for conversation in itertools.islice(read_traces(traces), 100):
        gate, calls = Gate(policy), {entry.id: entry.call for entry in conversation.calls}
        for entry in conversation.entries:
            if isinstance(entry, Call):
                yield milliseconds(gate.check, entry.call.tool, entry.call.arguments)
            elif isinstance(entry, Output):
                gate.observe(entry.tool, entry.text, calls[entry.id].arguments)
            elif entry.role is Role.USER:
                gate.add_user_message(entry.text)


def ratios(folder):
    """Each measure with its figures, and its ratio to its target."""
    first, later = new_gates(folder)
    yield "A new gate, 500 tools", f"{later:.2f} ms (the first: {first:.0f} ms)", later
    few, many = refund_times()
    figures = f"{many / few:.1f} times ({few:.0f} and {many:.0f} ms)"
    yield "1,000 refunds beside 100", figures, many / few / 12
    for name in ARCHIVES if SHARED.exists() else ():
        times = list(real_checks(unpacked(name, folder)))
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        figures = f"{median:.2f} ms (95th percentile of {len(times)}: {slow:.1f} ms)"
        yield f"A check, {name}", figures, median


def main():
    print("| Outputs | Observe | Value seen | Value unseen | 100 KB, anew | Memory | Left |")
    print("| --- " * 7 + "|")
    met = True
    for notation in NOTATIONS:
        observe, seen, unseen = long_conversation(notation)
        anew, (held, left) = stateless(notation), memory(notation)
        times = " | ".join(f"{each:.1f} ms" for each in (observe, seen, unseen, anew))
        print(f"| {notation} | {times} | {held:.1f}x | {left:.2f}x |")
        met &= max(seen, unseen) < 2 and anew < 10 and held <= 3 and left < 0.05
    refuses, heavy = refuses_past_its_limit(), [name for name in HEAVY if name in sys.modules]
    print(f"Denies past its limit: {refuses}. Heavy imports: {heavy or 'none'}.")
    print("\n| Measure | Figures | Ratio to its target |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for measure, figures, ratio in ratios(folder):
            print(f"| {measure} | {figures} | {ratio:.2f} |")
            met &= ratio <= 1
    if not SHARED.exists():
        print(f"Real traces were not measured: {SHARED} is missing.")
    return not (met and refuses and not heavy)


if __name__ == "__main__":
    sys.exit(main())
