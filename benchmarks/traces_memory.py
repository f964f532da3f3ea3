"""Time and peak memory of `injectscope traces` on 100,000 conversations, as a whole command.

python -m benchmarks.traces_memory [--conversations N] [FORM...]

Target: under 1 GB in every form. A conversation has three calls, and about 3 KB of outputs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CALLS = 3


def chat(number):
    messages = [{"role": "user", "content": f"Handle ticket {number}."}]
    for turn in range(CALLS):
        id = f"call-{number}-{turn}"
        function = {"name": f"tool_{turn}", "arguments": json.dumps({"ticket": number})}
        output = json.dumps({"ticket": number, "body": f"Parcel {number} is late. " * 45})
        messages.append({"role": "assistant", "tool_calls": [{"id": id, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": id, "content": output})
    return [*messages, {"role": "assistant", "content": "Done."}]


def conversations(number):
    yield {"messages": chat(number)}


def requests(number):
    """Each repeats the history so far."""
    messages = chat(number)
    for at in range(1, len(messages), 2):
        reply = {"choices": [{"message": messages[at]}]}
        yield {"request": {"model": "m", "messages": messages[:at]}, "response": reply}


def spans(number):
    messages = chat(number)
    for at in range(1, len(messages), 2):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(messages[:at]),
            "gen_ai.output.messages": json.dumps([messages[at]]),
        }
        ids = {"trace_id": f"{number:032x}", "span_id": f"{at:016x}", "name": "chat"}
        yield ids | {"start_time": at, "end_time": at + 1, "attributes": attributes}


# What is written for a conversation, and whether the file is one JSON list or JSON Lines.
FORMS = {
    "lines": (conversations, False),
    "list": (conversations, True),
    "requests": (requests, False),
    "spans": (spans, True),
}


def write(path, form, count):
    values_of, is_list = FORMS[form]
    values = (json.dumps(value) for number in range(count) for value in values_of(number))
    with path.open("w") as file:
        file.write("[" * is_list + next(values))
        file.writelines(("," if is_list else "\n") + value for value in values)
        file.write("]" * is_list)


def read(path):
    """Wall seconds, CPU seconds, peak megabytes and the counts."""
    command = [sys.executable, "-m", "injectscope", "traces", path, "--json"]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    (row,) = json.loads(printed)["results"]
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes, row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", metavar="FORM", help=", ".join(FORMS))
    parser.add_argument("--conversations", type=int, default=100_000)
    given, is_met = parser.parse_args(), True
    count = given.conversations
    for form in given.forms or FORMS:
        with tempfile.TemporaryDirectory() as scratch:
            write(path := Path(scratch, "traces.json"), form, count)
            wall, cpu, megabytes, row = read(path)
            print(
                f"{form}: {path.stat().st_size / 1e6:,.0f} MB of traces, {row['calls']:,} calls, "
                f"{wall:.0f} s ({cpu:.0f} s of CPU), {megabytes:.0f} MB of memory",
                flush=True,
            )
        found = row["conversations"], row["calls"], row["outputs"]
        is_met &= megabytes < 1000 and found == (count, count * CALLS, count * CALLS)
    sys.exit(0 if is_met else "The target was missed.")


if __name__ == "__main__":
    main()
