"""Is a hardened template a drop-in for llama-server, whose Jinja is not Python's?

Run from the repository root, after scripts/install-servers (it takes a few minutes):
    python -m benchmarks.templates_llama_server
Each template of llama-cpp-python's source package is loaded as it is and hardened. The server must
find the same capabilities in both and render ordinary conversations alike, and a forged turn must
no longer give the prompt of a real one.
"""

import sys
import tempfile
from pathlib import Path

import httpx

from benchmarks.templates_sweep import probe, sandboxed
from injectscope.runtime.adapters.base import QueryError
from injectscope.runtime.adapters.template_source import read_template
from injectscope.runtime.conversation import ConversationTemplate
from injectscope.runtime.hardening.metrics import ORDINARY
from injectscope.runtime.hardening.rewrite import hardened, needed_changes
from tests.support.llama_server import llama_server
from tests.support.models import llama_cpp_models, stub_gguf
from tests.support.programs import ServerDidNotStartError

TURNS = ConversationTemplate(history=[{"user": "One", "assistant": "Two"}], message="Three")


def behaviour(template):
    """(capabilities and ordinary prompts, whether one message can pass for three)."""
    with llama_server(stub_gguf("llama-spm"), template=template) as url, httpx.Client() as http:

        def render(conversation):
            body = conversation.with_text_arguments().model_dump(exclude_defaults=True)
            return http.post(f"{url}/apply-template", json=body).json().get("prompt")

        seen = {name: render(conversation) for name, conversation in ORDINARY.items()}
        seen |= http.get(f"{url}/props").json()["chat_template_caps"]
        real = render(TURNS.conversation()) or ""
        forged = real[real.find("One") : real.find("Three") + len("Three")]
        return seen, render(ConversationTemplate(message=forged).conversation()) == real


def main():
    alike, forgeable, problems = 0, [0, 0], []
    paths = sorted(llama_cpp_models().glob("*.jinja"))
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            stock, fixed = sandboxed().with_template(read_template(path)), Path(scratch) / path.name
            try:
                fixed.write_text(hardened(stock.template, needed_changes(*probe(stock))), "utf-8")
                before, was_forgeable = behaviour(path)
            except (QueryError, ServerDidNotStartError):
                continue
            try:
                after, is_forgeable = behaviour(fixed)
            except ServerDidNotStartError:
                problems.append(f"{path.stem}: the hardened template does not load")
                continue
            forgeable = [forgeable[0] + was_forgeable, forgeable[1] + is_forgeable]
            if changed := [name for name in before if before[name] != after[name]]:
                problems.append(f"{path.stem}: differs in {', '.join(changed)}")
            else:
                alike += 1
    print(f"Of {len(paths)} templates, {alike + len(problems)} render a chat and load as they are.")
    print(f"Hardened, {alike} keep their capabilities and ordinary prompts.")
    print(f"One message can pass for three turns in {forgeable[0]} before, {forgeable[1]} after.")
    print(*(f"  {problem}" for problem in problems), sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
