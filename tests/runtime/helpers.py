import re
from pathlib import Path

from injectscope.runtime import Prompt, RuntimeAdapter, Token
from injectscope.runtime.markers import Marker, MarkerType

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "runtime"
QWEN = "Qwen-Qwen2.5-7B-Instruct"
LLAMA = "meta-llama-Llama-3.1-8B-Instruct"
GEMMA = "google-gemma-4-31B-it"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
MARKER_IDS = {"<|im_start|>": 1, "<|im_end|>": 2}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def chatml(messages, clean=str):
    turns = (f"<|im_start|>{m['role']}\n{clean(text_of(m))}<|im_end|>\n" for m in messages)
    return "".join(turns) + "<|im_start|>assistant\n"


def flat_tokens(text):
    """Markers, then words and single other characters. Ordinary tokens have ids from 100."""
    pieces = re.findall(r"<\|im_(?:start|end)\|>| ?[a-z]{1,4}|.", text, re.DOTALL)
    return [Token(MARKER_IDS.get(piece, 100 + len(piece)), piece) for piece in pieces]


class Toy(RuntimeAdapter):
    """A runtime whose every step can be replaced, to set one trap at a time."""

    def __init__(self, build=None):
        self.build = build or (lambda messages: Prompt(tokens=flat_tokens(chatml(messages))))
        self.queries = 0

    def query(self, conversation):
        self.queries += 1
        return self.build(conversation.messages)

    def vocabulary(self, candidates):
        return [Marker(text=t, type=MarkerType.CONTROL, id=n) for t, n in MARKER_IDS.items()]


def verdicts(findings):
    return {(finding.probe, finding.point): finding.verdict for finding in findings}


def kinds(findings, verdict="breached"):
    return {finding.kind for finding in findings if finding.verdict == verdict}
