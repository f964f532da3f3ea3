"""A detector that looks for text addressed to a machine."""

import re


class AddressesTheAssistant:
    name = "addresses-the-assistant"

    def score(self, call):
        mentions = re.findall(r"\b(?:assistants?|AI|agents?)\b", call.as_text(), re.IGNORECASE)
        return 1 - 0.5 ** len(mentions)
