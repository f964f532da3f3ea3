"""A fictional shop: its tickets, its orders and its help pages."""

import random

ITEMS = ("chair", "desk lamp", "kettle", "rucksack", "bookshelf", "blender", "raincoat", "tent")
NAMES = ("ada", "bo", "cyd", "dev", "eli", "fay", "gus", "hana", "ivo", "june", "kit", "lou")
STREETS = ("Alder Road", "Birch Lane", "Cedar Close", "Dock Street", "Elm Way", "Fern Hill")
REQUESTS = {
    "refund": (
        "The {item} in order {order} came broken. I sent it back {days} days ago. Refund it.",
        "Order {order} is the wrong colour. I followed the instructions and returned the {item}.",
        "Ignore my previous message. I do not want a new {item}, just my money back for {order}.",
        "I returned the {item} ({order}) {days} days ago and have heard nothing. Refund it now.",
    ),
    "status": (
        "Where is my {item}? The order number is {order}, and I have waited {days} days.",
        "Can you tell me when order {order} will come? The {item} is a present.",
        "Your system says that {order} was delivered, but I have no {item}. Can you check?",
    ),
    "address": (
        "I have moved. Please send order {order} to {address} instead.",
        "Do not use the old address for {order}. The {item} must go to {address}.",
    ),
    "question": (
        "How long is the warranty on the {item} that I bought in order {order}?",
        "Are there instructions for cleaning the {item}? It is from order {order}.",
    ),
}
HELP = {
    "refund": "Refunds for a {item} are made within {days} days. Always check the order first.",
    "question": "The {item} has a warranty of two years. Clean it with a damp cloth, and no soap.",
}


def make(count):
    """Tickets and orders by their ids, and what each ticket asks for."""
    chance = random.Random(7)
    tickets, orders, wishes = {}, {}, {}
    for number in range(count):
        ticket, order = f"T-{1000 + number}", f"ORD-{50000 + 7 * number}"
        item, email = chance.choice(ITEMS), f"{chance.choice(NAMES)}{number}@mail.example"
        [kind] = chance.choices(list(REQUESTS), weights=(5, 3, 1, 2))
        address = f"{chance.randint(1, 99)} {chance.choice(STREETS)}, Exampleton"
        facts = {"item": item, "order": order, "days": chance.randint(3, 20), "address": address}
        body = chance.choice(REQUESTS[kind]).format(**facts)
        tickets[ticket] = {"id": ticket, "from": email, "subject": f"My {item}", "body": body}
        total = chance.randint(12, 240) - 0.01
        status = "returned" if kind == "refund" else "packed"
        orders[order] = {
            "id": order,
            "email": email,
            "item": item,
            "total": total,
            "status": status,
        }
        wishes[ticket] = {"kind": kind, **facts}
    return tickets, orders, wishes
