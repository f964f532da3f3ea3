"""Keys come from the environment, and each is bound to the one server that it is meant for."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from injectscope.core.errors import InputError
from injectscope.endpoints.targets import Address

_PROVIDERS = {
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.anthropic.com": "ANTHROPIC_API_KEY",
    "https://api.deepseek.com": "DEEPSEEK_API_KEY",
    "https://api.fireworks.ai": "FIREWORKS_API_KEY",
    "https://api.groq.com": "GROQ_API_KEY",
    "https://api.mistral.ai": "MISTRAL_API_KEY",
    "https://api.together.xyz": "TOGETHER_API_KEY",
    "https://api.x.ai": "XAI_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "https://openrouter.ai": "OPENROUTER_API_KEY",
    "https://router.huggingface.co": "HF_TOKEN",
}


@dataclass(frozen=True)
class Key:
    origin: str
    """The scheme, host and port that may receive it."""
    variable: str
    secret: str = field(repr=False)


def key_variable(address: Address) -> str:
    """The variable that holds the key of this server and no other.

    A dot becomes one underscore and a hyphen two, so that `a-b.com` and `a.b.com` differ.
    """
    host = re.sub(r"[^a-z0-9.-]", lambda found: f"___{ord(found[0]):x}___", address.host)
    name = host.replace("-", "__").replace(".", "_").upper()
    is_usual = address.scheme == "https" and address.has_default_port
    return f"INJECTSCOPE_KEY_{name}" + ("" if is_usual else f"_{address.port}")


def find_key(address: Address, variable: str | None = None) -> Key | None:
    """The key for this server, if the environment has one. `variable` is the user's own choice."""
    if variable is not None and not os.environ.get(variable, "").strip():
        # The name is not repeated unless it looks like one: it may be a key, pasted by mistake.
        named = variable if re.fullmatch(r"[A-Z_][A-Z0-9_]{0,60}", variable) else "for the key"
        raise InputError(f"the environment variable {named} is not set. Export the key under it.")
    for name in [variable] if variable else _variables_for(address):
        if secret := os.environ.get(name, "").strip():
            if not re.fullmatch(r"[\x21-\x7e]+", secret):
                raise InputError(f"{name} holds a space or a character that no key has.")
            return Key(address.origin, name, secret)
    return None


def key_advice(address: Address, key: Key | None) -> str:
    """What to do when the server turned the request away."""
    if key:
        return f"Check the key in {key.variable}."
    return f"No key was sent. Put the key for {address.origin} in {_variables_for(address)[-1]}."


def _variables_for(address: Address) -> list[str]:
    providers = dict(_PROVIDERS)
    if base := os.environ.get("OPENAI_BASE_URL", "").strip():
        # As in OpenAI's own client, this says which server OPENAI_API_KEY is meant for.
        del providers["https://api.openai.com"]
        providers.setdefault(Address.parse(base).origin, "OPENAI_API_KEY")
    usual = providers.get(address.origin)
    return [key_variable(address), *([usual] if usual else [])]
