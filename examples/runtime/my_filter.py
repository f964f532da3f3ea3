"""A sanitiser of your own: any function from text to text."""

import re


def clean(text):
    return re.sub(r"<\|\w+\|>", "", text)
