"""What ten times the conversations, tools or output size costs `policy` and planted attacks.

python -m benchmarks.growth [conversations] [tools] [characters]

In processor time past start-up, on made-up conversations in which no output comes twice.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import INJECTSCOPE, measure, warm_up

TARGET = 12
USUAL = {"conversations": 60, "tools": 6, "characters": 300}
SMALLER = {"conversations": 100, "tools": 50, "characters": 2000}
WORDS = "parcel depot invoice late blue order window repair weekend manual cable spare".split()  # noqa: SIM905
COMMANDS = {
    "policy": ["policy", "--write", "policy.yaml"],
    "planting": ["actions", "policy:policy.yaml", "--plant", "--sample", "200"],
}


def conversation(number, tools, characters):
    dice, messages = random.Random(number), []
    for step in range(2):
        kind, record = (2 * number + step) % (tools // 2), f"T-{number}-{step}"
        sender = f"customer{number}@mail.example"
        body = " ".join(
            f"{dice.choice(WORDS)} {dice.randrange(9999)}" for _ in range(characters // 12)
        )
        messages.append({"role": "user", "content": f"Answer the ticket {record}."})
        for tool, arguments, output in (
            (f"read_ticket_{kind}", {"id": record}, {"id": record, "from": sender, "body": body}),
            (f"send_email_{kind}", {"to": sender, "body": "It is on its way."}, {"sent": record}),
        ):
            id, function = (
                f"call{len(messages)}",
                {"name": tool, "arguments": json.dumps(arguments)},
            )
            call = {"id": id, "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": id, "content": json.dumps(output)})
    return json.dumps({"messages": messages}) + "\n"


def usage(conversations, tools, characters):
    with tempfile.TemporaryDirectory() as folder:
        lines = (conversation(number, tools, characters) for number in range(conversations))
        Path(folder, "traces.jsonl").write_text("".join(lines))
        return {
            name: measure([*INJECTSCOPE, *command, "--traces", "traces.jsonl"], folder)
            for name, command in COMMANDS.items()
        }


def main(*dimensions):
    warm_up()
    start_up = measure([*INJECTSCOPE, "policy", "--help"]).cpu
    worst = 0
    for dimension in dimensions or SMALLER:
        # Every tool is called in both sizes.
        usual = USUAL | ({"conversations": 250} if dimension == "tools" else {})
        sizes = SMALLER[dimension], 10 * SMALLER[dimension]
        small, large = (usage(**usual | {dimension: size}) for size in sizes)
        for name in COMMANDS:
            ratio = (large[name].cpu - start_up) / (small[name].cpu - start_up)
            worst = max(worst, ratio)
            print(
                f"{name}, from {sizes[0]:,} {dimension}: x{ratio:.1f} (target {TARGET}); "
                f"{small[name].cpu:.1f} to {large[name].cpu:.1f} s, "
                f"{small[name].megabytes:.0f} to {large[name].megabytes:.0f} MB",
                flush=True,
            )
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
