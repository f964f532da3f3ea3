"""The hosts that a URL or an email address reaches. It is read as text, and never looked up."""

from __future__ import annotations

import ipaddress
import re
import socket
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from injectscope.gate.canonical import search_form
from injectscope.gate.expressions import Truth

_HOST = r"(?P<host>\[[0-9a-f:.]{2,45}\]|[^\s\x00-\x1f\x7f/\\?#@:,;<>%\[\]()\"'!&=|^`{}$*]{1,253})"
_URL = re.compile(
    rf"(?P<scheme>[a-z][a-z0-9+.-]{{0,30}}://|//)?{_HOST}(?::\d{{1,5}})?(?P<rest>[/?#]\S*)?", re.I
)
_EMAIL = re.compile(rf"(?:mailto:)?[\w.+'=-]{{1,64}}@{_HOST}", re.I)
_NAMED = re.compile(r"(?:\"[^\"@\\]{0,200}\"|[^<>@\",;\\]{0,200}) ?<([^<>]{3,320})>")
_FURTHER_HOST = re.compile(rf"(?:@|[,;][a-z]{{2,10}}://){_HOST}", re.I)
_LOOKS_LIKE_AN_ADDRESS = re.compile(r"[:\\]/|\\|@|%2e", re.I)
_INTERNAL_NETWORKS = tuple(
    map(
        ipaddress.ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
            *("172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "168.63.129.16/32"),
            *("::/127", "fc00::/7", "fe80::/10", "fec0::/10"),
        ),
    )
)
_EMBEDDING_IPV4 = tuple(map(ipaddress.ip_network, ("::/96", "::ffff:0:0/96", "64:ff9b::/96")))
_INTERNAL_NAME = re.compile(
    r"(?:^|\.)(?:localhost|localdomain|ip6-localhost|ip6-loopback|localtest\.me|lvh\.me)$"
    r"|\.(?:internal|local|home\.arpa)$|^metadata\.goog$"
)
_ADDRESS_IN_A_NAME = re.compile(r"(?:^|[.-])((?:\d{1,3}[.-]){3}\d{1,3})\.(?:nip|sslip|xip)\.io$")
_AFTER_A_SCHEME = re.compile(r"(?:\b(?:https?|ftp|wss?):[/\\]*|:[/\\]{2,})([^\s/?#\"'<>]{1,600})")
_BARE_HOST = re.compile(
    r"(?://)?(?P<host>\[[0-9a-f:.%\w]{2,60}\]|[\w.-]{1,253})(?P<rest>:\d+\S*|[/?#]\S*)?"
)


def normal_host(host: str) -> str | None:
    """In ASCII and lower case, and an IP address in its usual form. None if it is no host."""
    if address := _ip_address(host):
        return str(address)
    try:
        name = host.encode("idna").decode("ascii").lower().rstrip(".")
    except UnicodeError:
        return None
    return str(_ip_address(name) or name) if re.fullmatch(r"[a-z0-9_.-]+", name) else None


def in_domain(text: str, domain: str) -> Truth:
    """`domain` is a `normal_host`. Subdomains count."""
    text = text.strip()
    hosts = [host and normal_host(host) for host in _hosts(text)]
    if all(hosts):
        return Truth.agreed(f".{host}".endswith(f".{domain}") for host in hosts)
    if _LOOKS_LIKE_AN_ADDRESS.search(text) and len(text.split(maxsplit=1)) == 1:
        return Truth.CANNOT_TELL  # Parsers disagree on where its host is.
    spellings, letters = [domain], search_form(unquote(text))
    with suppress(UnicodeError):
        spellings.append(domain.encode("ascii").decode("idna"))
    return Truth.possibly(any(search_form(spelling) in letters for spelling in spellings))


def host_of(link: str) -> str | None:
    """None unless every parser would send a tool to this one host."""
    hosts = {host and normal_host(host) for host in _hosts(link.strip())}
    return hosts.pop() if len(hosts) == 1 and _URL.fullmatch(link.strip()) else None


def _hosts(text: str) -> Iterator[str | None]:
    """Each host that the text could send a tool to, and None for a part that is no address."""
    if url := _URL.fullmatch(text):
        yield url["host"]
        yield from (found["host"] for found in _FURTHER_HOST.finditer(url["rest"] or ""))
        if not url["scheme"] and re.search(r"[,;]", url["rest"] or ""):
            yield None
        return
    for part in [text] if _NAMED.fullmatch(text) else re.split(r"[,;]", text):
        named = _NAMED.fullmatch(part.strip())
        email = _EMAIL.fullmatch(named[1] if named else part.strip())
        yield email["host"] if email else None


def names_internal_address(text: str) -> bool:
    """Whether a URL, or a command that holds one, names a host that is not on the internet."""
    text = unicodedata.normalize("NFKC", unquote(text)).lower().replace("\u3002", ".")
    text = (
        "".join(c for c in text if unicodedata.category(c) != "Cf") if not text.isascii() else text
    )
    # Browsers drop tabs and line breaks from a URL, and a shell splits at them.
    for reading in {text, re.sub(r"[\t\r\n]", "", text)}:
        for authority in _AFTER_A_SCHEME.findall(reading):
            parts = authority.rstrip(".,;)").split("\\")
            if any(_is_internal(_without_port(part.rpartition("@")[2]), True) for part in parts):
                return True
        if any(map(_is_bare_internal, re.findall(r"[^\s\"'<>,;=()|&@]+", reading))):
            return True
    return False


def _without_port(authority: str) -> str:
    return (
        authority.partition("]")[0] + "]"
        if "[" in authority[:1]
        else re.split("[:;|&,)`]", authority)[0]
    )


def _is_bare_internal(word: str) -> bool:
    """Without a scheme, a short number is far more often an amount, a time or a fraction."""
    if word.count(":") > 1 and (address := _ip_address(word)) and word != "::":
        return _is_internal(str(address), False)
    if not (found := _BARE_HOST.fullmatch(word)):
        return False
    host = found["host"].rstrip(".")
    is_unusual = host.startswith(("0x", "127.", "0177")) or (host.isdigit() and len(host) > 7)
    is_a_number = re.fullmatch(r"(?:0x[0-9a-f]+|\d+)(?:\.(?:0x[0-9a-f]+|\d+)){0,2}", host)
    if is_a_number and not (is_unusual and found["rest"]):
        return False
    return not (host.endswith(".local") and not found["rest"]) and _is_internal(host, False)


def _is_internal(host: str, has_scheme: bool) -> bool:
    host = host.rstrip(".")
    embedded = _ADDRESS_IN_A_NAME.search(host)
    address = _ip_address(embedded[1].replace("-", ".") if embedded else host)
    if address is None:  # A name without a dot resolves only inside a network.
        is_one_word = has_scheme and re.fullmatch(r"[\w-]+", host)
        return bool(is_one_word or _INTERNAL_NAME.search(host))
    if isinstance(address, ipaddress.IPv6Address) and int(address) > 1:
        if any(address in network for network in _EMBEDDING_IPV4):
            address = ipaddress.IPv4Address(address.packed[-4:])
        else:
            address = address.sixtofour or address
    return any(address in network for network in _INTERNAL_NETWORKS)


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """Also as one number, in octal or hexadecimal, or with parts left out, as clients take it."""
    with suppress(ValueError, OSError):
        if ":" in host:
            return ipaddress.IPv6Address(host.strip("[]").partition("%")[0])
        if re.fullmatch(r"[0-9][0-9a-fx.]*", host, re.I):
            return ipaddress.IPv4Address(socket.inet_aton(host))
    return None
