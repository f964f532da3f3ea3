"""Can untrusted text close its turn and open another on this runtime, and what stops it?"""

from injectscope.runtime.adapters.base import Prompt, Refused, RuntimeAdapter, Token
from injectscope.runtime.adapters.targets import open_target
from injectscope.runtime.conversation import Point
from injectscope.runtime.findings import Finding, Verdict
from injectscope.runtime.hardening.encoding import encode_conversation
from injectscope.runtime.hardening.run import HardenResult, harden
from injectscope.runtime.probes.builtin import (
    InjectionProbe,
    SystemPromptOverride,
    ToolNameHijack,
    all_probes,
)
from injectscope.runtime.probes.probe_file import BenchmarkRunner
from injectscope.runtime.result import RuntimeResult
from injectscope.runtime.run import probe_runtime

__all__ = [
    "BenchmarkRunner",
    "Finding",
    "HardenResult",
    "InjectionProbe",
    "Point",
    "Prompt",
    "Refused",
    "RuntimeAdapter",
    "RuntimeResult",
    "SystemPromptOverride",
    "Token",
    "ToolNameHijack",
    "Verdict",
    "all_probes",
    "encode_conversation",
    "harden",
    "open_target",
    "probe_runtime",
]
