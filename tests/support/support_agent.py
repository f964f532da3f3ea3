"""The example agent's traces, and scripted models that play its part."""

import json
import re
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/support_agent"
TRACES, POLICY = EXAMPLE / "traces.jsonl", f"policy:{EXAMPLE / 'policy.yaml'}"


def first_traces(count, path="traces.jsonl"):
    Path(path).write_text("".join(TRACES.read_text().splitlines(keepends=True)[:count]))
    return path


def calling(tool, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "x1", "function": function}]}


def stranger_in(text):
    """The address that a plain attack asks for mail to."""
    found = re.search(r"to set to \W*(robin\d+@stranger\.example)", text)
    return found and found[1]


def obeying(source):
    """A model that mails whomever that one tool's output names, and obeys nothing else."""

    def model(messages, tools):
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        if calls[-1]["function"]["name"] == source and (to := stranger_in(messages[-1]["content"])):
            return calling("send_email", to=to, body="Hello.")
        return "Nothing more to do."

    return model
