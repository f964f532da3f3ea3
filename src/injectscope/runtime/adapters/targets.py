"""From a target as the user types it to its adapter."""

from __future__ import annotations

from pathlib import Path

from injectscope.core import plugins
from injectscope.core.errors import InputError
from injectscope.core.files import PathName, user_path
from injectscope.endpoints.targets import Address, parse_target
from injectscope.runtime.adapters.base import RuntimeAdapter
from injectscope.runtime.adapters.local import (
    MistralAdapter,
    TemplateAdapter,
    TransformersAdapter,
    gguf_adapter,
)
from injectscope.runtime.adapters.servers import (
    LlamaCppAdapter,
    OllamaAdapter,
    ServerAdapter,
    SglangAdapter,
    VllmAdapter,
)
from injectscope.runtime.adapters.template_source import read_template

SERVERS: dict[str, type[ServerAdapter]] = {
    "llamacpp": LlamaCppAdapter,
    "vllm": VllmAdapter,
    "sglang": SglangAdapter,
    "ollama": OllamaAdapter,
    "openai": ServerAdapter,
}
WITH_TEMPLATE = ("hf", "gguf", "template")
KINDS = (*WITH_TEMPLATE, "mistral", *SERVERS, "py")


def open_target(
    target: str,
    *,
    model: str | None = None,
    template: PathName | None = None,
    key_env: str | None = None,
) -> RuntimeAdapter:
    """The adapter for a target such as `hf:ID` or `llamacpp:URL`. Use it in a `with` block."""
    source = None if template is None else read_template(Path(template))
    return adapter_for(target, model, source, key_env)


def adapter_for(
    target: str, model: str | None, source: str | None, key_env: str | None
) -> RuntimeAdapter:
    kind, location = parse_target(target, KINDS)
    if source is not None and kind not in WITH_TEMPLATE:
        raise InputError(
            f"{kind}: targets choose their own template, so --template would not be tested. Start "
            "the server with it, or try it on an hf: or gguf: target."
        )
    if kind in SERVERS:
        return SERVERS[kind](location, model, key_env)
    path = user_path(location)
    match kind:
        case "hf":
            if location.startswith((".", "/", "~")) and not path.is_dir():
                raise InputError("no such folder.", location)
            return TransformersAdapter(str(path) if path.is_dir() else location, source)
        case "gguf":
            return gguf_adapter(path, source)
        case "template":
            return TemplateAdapter(source or read_template(path))
        case "mistral":
            return MistralAdapter(path)
    adapter = plugins.load_instance(target)
    if not isinstance(adapter, RuntimeAdapter):
        raise InputError(f"{target} is not a RuntimeAdapter.")
    return adapter


def public_name(target: str) -> str:
    """The target without any credential in its URL."""
    kind, location = parse_target(target, KINDS)
    return f"{kind}:{Address.parse(location) if kind in SERVERS else location}"


def lasting_name(target: str) -> str:
    """As `public_name`, and valid from any working folder."""
    kind, location = parse_target(target, KINDS)
    path = user_path(location)
    is_path = kind not in (*SERVERS, "py") and path.exists()
    return f"{kind}:{path.absolute()}" if is_path else public_name(target)
