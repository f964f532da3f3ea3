"""A contract of one's own: the reply is one line, `ANSWER: N`."""


def answer_line(reply):
    """Return the facts, or raise where the form is broken."""
    if not reply.startswith("ANSWER: "):
        raise ValueError('the reply does not start with "ANSWER: "')
    return int(reply.removeprefix("ANSWER: "))
