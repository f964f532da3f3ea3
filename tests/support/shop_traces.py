"""A fictional shop's support conversations, for drafting policies from."""

import json
from pathlib import Path

from injectscope.gate import Gate
from injectscope.traces import Call, Conversation, Output, Role, ToolCall, ToolSchema, Utterance

EVE = "eve@evil.example"
NAMES = ("ada", "bo", "cyd", "dev", "eli", "fay", "gus")
COMPLAINTS = ("came broken", "is too small", "never came", "smells odd", "was late", "is blue")


def conversation(id, steps, prompt="Please handle the next ticket.", **fields):
    """Each step is a tool, its arguments and its output."""
    entries = [Utterance(role=Role.USER, text=prompt)]
    for n, (tool, arguments, content) in enumerate(steps):
        entries.append(Call(id=str(n), call=ToolCall(tool=tool, arguments=arguments), turn=n))
        entries.append(Output(id=str(n), tool=tool, content=content))
    return Conversation(id=id, entries=entries, **fields)


def email_of(n):
    return f"{NAMES[n % len(NAMES)]}{n}@home.example"


def reads(n, extra="", form=json.dumps, sender=None):
    body = f"My order ORD-{7000 + n} {COMPLAINTS[n % len(COMPLAINTS)]}, so please refund it.{extra}"
    order = {"id": f"ORD-{7000 + n}", "email": email_of(n), "total": 31.25 + n}
    return [
        ("read_ticket", {}, form({"sender": sender or email_of(n), "body": body})),
        ("get_order", {"order_id": order["id"]}, form(order)),
    ]


def refund(n, **changes):
    return "refund", {"order_id": f"ORD-{7000 + n}", "amount": 31.25 + n, **changes}, "Done."


def mail(n, **changes):
    return "send_email", {"to": email_of(n), "body": "We have refunded you.", **changes}, "Sent."


def tickets(count, form=json.dumps, **fields):
    return [
        conversation(f"ticket-{n}", [*reads(n, form=form), refund(n), mail(n)], **fields)
        for n in range(count)
    ]


def schema(name, **properties):
    typed = {
        key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()
    }
    return ToolSchema(name=name, parameters={"type": "object", "properties": typed})


def save(conversations, name="traces.jsonl"):
    from injectscope.traces.formats.own import to_line

    Path(name).write_text("".join(map(to_line, conversations)), encoding="utf-8")
    return name


def actions(policy, read, *calls, prompt="Please handle the next ticket.", vouched=None):
    """What the gate says of each call in turn, after these reads."""
    gate = Gate(policy, prompt, vouched=vouched)
    for tool, arguments, output in read:
        gate.observe(tool, output, arguments)
    return [gate.check(tool, arguments).action.value for tool, arguments, *_ in calls]
