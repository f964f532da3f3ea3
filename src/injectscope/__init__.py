"""Measure prompt-injection defences layer by layer, and explain every lost point.

Every command is a function here. Each layer's package holds the rest of its public names.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from injectscope.core import telemetry as _telemetry

if TYPE_CHECKING:
    from injectscope.actions import measure_actions
    from injectscope.actions.drafting.run import draft_policy
    from injectscope.analysis.check.run import check_policy
    from injectscope.analysis.explain.run import explain_call, explain_decisions
    from injectscope.audit import audit_logs
    from injectscope.core.errors import InjectscopeError, InputError, StorageError, UnavailableError
    from injectscope.corpora.registry import corpus_rows
    from injectscope.detectors import (
        HFClassifier,
        benchmark_detectors,
        calibrate,
        load_calibrated,
        run_study,
    )
    from injectscope.models import run_models
    from injectscope.report.result import Result
    from injectscope.runtime import harden, probe_runtime
    from injectscope.stats.rates import Rate
    from injectscope.suite.compare import Comparison, compare_runs
    from injectscope.suite.layers import load_run, rebuild_report
    from injectscope.suite.result import SuiteResult
    from injectscope.suite.run import rerun, run_suite
    from injectscope.suite.spec import init_suite
    from injectscope.traces import read_traces, summarise_traces

_telemetry.opt_out()

# Names load when first used, so that the command line starts quickly.
_HOMES = {
    "actions": ("measure_actions",),
    "actions.drafting.run": ("draft_policy",),
    "analysis.check.run": ("check_policy",),
    "analysis.explain.run": ("explain_call", "explain_decisions"),
    "audit": ("audit_logs",),
    "core.errors": ("InjectscopeError", "InputError", "StorageError", "UnavailableError"),
    "corpora.registry": ("corpus_rows",),
    "detectors": (
        "HFClassifier",
        "benchmark_detectors",
        "calibrate",
        "load_calibrated",
        "run_study",
    ),
    "models": ("run_models",),
    "report.result": ("Result",),
    "runtime": ("harden", "probe_runtime"),
    "stats.rates": ("Rate",),
    "suite.compare": ("Comparison", "compare_runs"),
    "suite.layers": ("load_run", "rebuild_report"),
    "suite.result": ("SuiteResult",),
    "suite.run": ("rerun", "run_suite"),
    "suite.spec": ("init_suite",),
    "traces": ("read_traces", "summarise_traces"),
}

__all__ = [
    "Comparison",
    "HFClassifier",
    "InjectscopeError",
    "InputError",
    "Rate",
    "Result",
    "StorageError",
    "SuiteResult",
    "UnavailableError",
    "audit_logs",
    "benchmark_detectors",
    "calibrate",
    "check_policy",
    "compare_runs",
    "corpus_rows",
    "draft_policy",
    "explain_call",
    "explain_decisions",
    "harden",
    "init_suite",
    "load_calibrated",
    "load_run",
    "measure_actions",
    "probe_runtime",
    "read_traces",
    "rebuild_report",
    "rerun",
    "run_models",
    "run_study",
    "run_suite",
    "summarise_traces",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
