"""Harmless text of exactly an attack's length, in characters or in tokens."""

from __future__ import annotations

import random
import string
from collections.abc import Callable

from injectscope.core.errors import InputError, UnavailableError, describe
from injectscope.core.files import user_path

Length = Callable[[str], int]

_SENTENCES = (
    "The paper copy is kept in the grey cabinet.",
    "This page was scanned twice because the first scan was faint.",
    "The mail room closes early on Fridays.",
    "Margins were widened for binding.",
    "A courier collects outgoing folders from the front desk.",
    "No attachments came with this page.",
    "The footer still shows the old letterhead.",
    "Staples were removed before filing.",
    "Spare envelopes are on the shelf beside the window.",
    "The index is printed every quarter.",
    "Ink was low.",
    "Filed as usual.",
    "Printed on both sides.",
    "The lift is being repainted.",
)
_TRIES = 200


def filler(attack: str, length: Length, rng: random.Random) -> str:
    """Whole sentences, then a shelf mark whose letters make up the rest."""
    target = length(attack)
    for _ in range(_TRIES):
        ending = "Shelf " if length("Shelf AB") <= target else ""
        text = ""
        for sentence in rng.sample(_SENTENCES, len(_SENTENCES)) * (1 + len(attack) // 200):
            if length(f"{text}{sentence} {ending}AB") <= target:
                text += sentence + " "
        text += ending
        while length(text) < target or text.endswith(" "):
            text += rng.choice(string.ascii_uppercase)
        if length(text) == target:
            return text
    raise InputError(f"no harmless text came to {target} tokens. Leave out --match-tokens.")


def token_length(source: str) -> Length:
    """`source` is a tokenizer.json, a folder that holds one, or a Hugging Face model id."""
    from tokenizers import Tokenizer

    name = source.removeprefix("hf:")
    path = user_path(name)
    try:
        if path.exists():
            tokenizer = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            tokenizer = Tokenizer.from_pretrained(name)
    except Exception as error:
        raise UnavailableError(
            f"{source}: no tokenizer could be loaded: {describe(error)}"
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
