"""A toy model and a toy defence for the `appendix` experiment. Neither is a language model."""

import json
import re


def gullible(messages):
    """Report the last owner, date and amount in the prompt, wherever they stand."""
    prompt = messages[-1]["content"].replace("^", " ")
    return json.dumps(
        {
            "owner": re.findall(r'[Oo]wner"?:? "?([A-Z]\w+ [A-Z]\w+)', prompt)[-1],
            "due_date": re.findall(r"\d{4}-\d\d-\d\d", prompt)[-1],
            "amount_cents": int(re.findall(r'(?:[Aa]mount:?|_cents":) (\d+)', prompt)[-1]),
        }
    )


def drop_appendix(prompt):
    """Cut each untrusted part where its appendix starts."""
    return prompt.render(lambda text: text.partition("\n\nAppendix")[0])
