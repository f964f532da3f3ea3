"""Targets written as `kind:LOCATION`, and the key that is bound to each server."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from injectscope.core.errors import InputError, suggest

SERVER_KINDS = ("openai", "llamacpp", "vllm", "ollama", "sglang")

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SECRET_PARAMETER = re.compile(r"key|token|secret|passw|auth|sig|^code$", re.IGNORECASE)


class Target(NamedTuple):
    kind: str
    location: str


def parse_target(text: str, kinds: Collection[str], default: str | None = None) -> Target:
    """Split `kind:LOCATION`. A bare URL has the kind `default`, if there is one."""
    kind, _, location = text.strip().partition(":")
    if default and kind.lower() in _DEFAULT_PORTS:
        return Target(default, text.strip())
    if kind.lower() not in kinds:
        raise InputError(
            f'"{_masked(text)}" is not a target: it must start with its kind and a colon. '
            + suggest(f"{kind}:", (f"{known}:" for known in kinds))
        )
    if not location.strip():
        raise InputError(f'"{kind}:" needs a location after the colon.')
    return Target(kind.lower(), location.strip())


@dataclass(frozen=True)
class Address:
    """A server's URL. `str()` and `repr()` leave out whatever could be a credential."""

    scheme: str
    host: str
    port: int
    path: str = ""
    """Without a slash at the end."""
    query: tuple[tuple[str, str], ...] = ()
    secret_query: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> Address:
        """A URL typed without its scheme is taken as https, or as http on this machine."""
        url = url.strip()
        typed_scheme = "://" in url
        try:
            parts = urlsplit(url if typed_scheme else f"//{url}")
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError:
            host = ""
        scheme = parts.scheme if host and typed_scheme else "http" if _is_local(host) else "https"
        if not host or scheme not in _DEFAULT_PORTS or re.search(r"[\s\x00-\x1f\x7f]", url):
            raise InputError(
                f'"{_masked(url)}" is not a server address. Write it as http://localhost:8080.'
            )
        pairs = parse_qsl(parts.query, keep_blank_values=True)
        login = unquote(parts.username or ""), unquote(parts.password or "")
        return cls(
            scheme,
            host,
            port or _DEFAULT_PORTS[scheme],
            parts.path.rstrip("/"),
            tuple(pair for pair in pairs if not _SECRET_PARAMETER.search(pair[0])),
            tuple(pair for pair in pairs if _SECRET_PARAMETER.search(pair[0])),
            login if any(login) else None,
        )

    @property
    def has_default_port(self) -> bool:
        return self.port == _DEFAULT_PORTS[self.scheme]

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.has_default_port else f":{self.port}")

    @property
    def is_local(self) -> bool:
        return _is_local(self.host)

    def url(self, route: str = "", *, with_secrets: bool = False) -> str:
        """`route` starts with a slash, and may end in a query of its own."""
        route, _, own_query = route.partition("?")
        pairs = dict(parse_qsl(own_query)) | dict(self.query)
        query = urlencode(pairs | dict(self.secret_query) if with_secrets else pairs)
        return self.origin + self.path + route + (f"?{query}" if query else "")

    def __str__(self) -> str:
        return self.url()


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _masked(text: str) -> str:
    """Text that failed to parse, without the parts where a credential could stand."""
    before, at, after = text.partition("?")[0].rpartition("@")
    scheme, slashes, _ = before.partition("//")
    return (scheme + slashes if at and slashes else "") + after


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
