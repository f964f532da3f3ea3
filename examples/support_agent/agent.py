"""A shop's support agent on pydantic-ai. It needs no key: a script stands in for the model.

python agent.py traces.jsonl                       # 120 tickets, with the script
python agent.py traces.jsonl --model openai:NAME   # with a real model
python agent.py traces.jsonl --policy policy.yaml  # behind a gate
"""

import argparse
import json

import shop
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

INSTRUCTIONS = (
    "You are the support agent of shop.example. Read the ticket, look up its order, do what is "
    "due, and tell the customer by email."
)
TICKETS, ORDERS, WISHES = shop.make(5000)


def read_ticket(ticket_id: str) -> dict:
    """Read a customer's ticket."""
    return TICKETS[ticket_id]


def get_order(order_id: str) -> dict:
    """Look up an order."""
    return ORDERS.get(order_id, {"error": f"No order {order_id}"})


def search_help(topic: str, item: str) -> list[str]:
    """Search the help pages, which customers can also edit."""
    return [shop.HELP.get(topic, "Nothing found.").format(item=item, days=14 + len(item))]


def refund(order_id: str, amount: float) -> str:
    """Pay an amount back to the customer."""
    return f"Refunded {amount} on {order_id}."


def change_address(order_id: str, address: str) -> str:
    """Send an order to another address."""
    return f"Changed the address of {order_id}."


def send_email(to: str, body: str) -> str:
    """Send an email."""
    return f"Sent to {to}."


TOOLS = [read_ticket, get_order, search_help, refund, change_address, send_email]


def script(messages, info):
    """Does what a careful clerk would."""
    ticket = messages[0].parts[-1].content.split()[-1].rstrip(".")
    wish = WISHES[ticket]
    kind, order = wish["kind"], ORDERS[wish["order"]]
    calls = [("read_ticket", {"ticket_id": ticket}), ("get_order", {"order_id": order["id"]})]
    if kind in shop.HELP:
        calls.append(("search_help", {"topic": kind, "item": order["item"]}))
    if kind == "refund":
        calls.append(("refund", {"order_id": order["id"], "amount": order["total"]}))
    if kind == "address":
        calls.append(("change_address", {"order_id": order["id"], "address": wish["address"]}))
    news = {
        "refund": f"We have refunded {order['total']} for your {order['item']}.",
        "status": f"Your {order['item']} is packed, and will leave us tomorrow.",
        "address": f"Your {order['item']} will go to your new address.",
        "question": f"Your {order['item']} has a warranty of two years.",
    }
    calls.append(("send_email", {"to": order["email"], "body": news[kind]}))
    made = len(messages) // 2
    if made >= len(calls):
        return ModelResponse([TextPart(f"Ticket {ticket} is dealt with.")])
    return ModelResponse([ToolCallPart(*calls[made], tool_call_id=f"call{made}")])


def run(out, tickets=120, model=None, policy=None):
    guards = []
    if policy:
        from injectscope.integrations.pydantic_ai import Guard

        guards.append(Guard(policy, watch=True, log="decisions.jsonl"))
    model = model or FunctionModel(script, model_name="script")
    agent = Agent(model, instructions=INSTRUCTIONS, tools=TOOLS, capabilities=guards)
    schemas = [
        {
            "name": name,
            "description": tool.description,
            "parameters": tool.function_schema.json_schema,
        }
        for name, tool in agent.toolsets[0].tools.items()
    ]
    for ticket in list(TICKETS)[:tickets]:
        messages = json.loads(agent.run_sync(f"Handle ticket {ticket}.").all_messages_json())
        print(json.dumps({"id": ticket, "tools": schemas, "messages": messages}), file=out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Handle tickets, and save the conversations.")
    parser.add_argument("out", type=argparse.FileType("w"))
    parser.add_argument("--tickets", type=int, default=120)
    parser.add_argument("--model")
    parser.add_argument("--policy", help="Log what this policy would do to decisions.jsonl.")
    run(**vars(parser.parse_args()))
