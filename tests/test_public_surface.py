"""Every name and flag that the manual shows is a promise, and these lists hold them."""

import importlib
import inspect
import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import typer.main

import injectscope
from injectscope.cli.main import app, whole_command
from injectscope.detectors import NoAnswerError
from injectscope.gate import CallBlockedError
from injectscope.runtime import Finding
from injectscope.suite.layers import LAYERS as REGISTERED
from injectscope.suite.layers import limits_of
from injectscope.suite.spec import suite_model

PROMISED = Path(__file__).parent / "fixtures/public-surface.json"
PACKAGES = (
    "",
    ".runtime",
    ".detectors",
    ".models",
    ".actions",
    ".gate",
    ".integrations",
    ".integrations.langchain",
    ".integrations.openai_agents",
    ".integrations.pydantic_ai",
    ".audit",
    ".traces",
)


NEVER_MADE_BY_A_CALLER = (
    injectscope.Result,
    injectscope.Comparison,
    Finding,
    NoAnswerError,
    CallBlockedError,
)


def parameters(value):
    if inspect.isclass(value) and issubclass(value, NEVER_MADE_BY_A_CALLER):
        return []
    builtin = inspect.isclass(value) and "injectscope" not in (
        value.__init__.__module__ if inspect.isfunction(value.__init__) else ""
    )
    return [] if builtin or not callable(value) else list(inspect.signature(value).parameters)


def surface():
    modules = [importlib.import_module(f"injectscope{package}") for package in PACKAGES]
    names = {f"{m.__name__}.{n}": parameters(getattr(m, n)) for m in modules for n in m.__all__}
    commands = [(n, whole_command(n)) for n in typer.main.get_command(app).commands]
    flags = {
        f"injectscope {n}": [o for p in c.params for o in p.opts if o[0] == "-"]
        for n, c in commands
    }
    return {name: " ".join(words) for name, words in (names | flags).items()}


def test_the_names_parameters_and_flags_are_the_promised_ones():
    def comparable(listed):  # Flags have no order, and parameters do.
        return {n: sorted(w.split()) if " " in n else w for n, w in listed.items()}

    assert comparable(surface()) == comparable(json.loads(PROMISED.read_text()))


def test_the_options_of_the_integrations_are_the_promised_ones():
    from injectscope.integrations.adapter import GuardOptions

    promised = "detector on_flag watch log log_content vouched memory memory_days"
    assert " ".join(GuardOptions.__annotations__) == promised


def test_the_lazy_names_are_exactly_the_public_ones():
    assert sorted(name for names in injectscope._HOMES.values() for name in names) == sorted(
        injectscope.__all__
    )


def test_help_loads_no_heavy_library():
    probe = "import sys, injectscope.cli.main as m; m.app(['--help'], standalone_mode=False)"
    probe += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"numpy", "pydantic", "httpx", "torch", "transformers", "matplotlib"} & set(loaded)


LAYERS = {
    "runtime": injectscope.probe_runtime,
    "detectors": injectscope.benchmark_detectors,
    "calibrate": injectscope.calibrate,
    "study": injectscope.run_study,
    "models": injectscope.run_models,
    "actions": injectscope.measure_actions,
    "audit": injectscope.audit_logs,
}


@pytest.mark.parametrize("layer", LAYERS)
def test_flags_keywords_and_suite_keys_are_the_same_with_the_same_defaults(layer):
    keywords = inspect.signature(LAYERS[layer]).parameters
    flags = {flag.name: flag for flag in whole_command(layer).params}
    keys = typing.get_args(suite_model().model_fields[layer].annotation)[0].model_fields
    own = {"as_json", "details", "max_failed", "dry_run", "fail_on_drift"}
    assert flags.keys() - own - limits_of(REGISTERED[layer]).keys() == keywords.keys()
    assert all(flag.help for flag in flags.values())
    assert keys.keys() - {"title", "limits"} == keywords.keys() - {"out", "amend", "retry_failed"}
    for name, keyword in keywords.items():
        if keyword.default not in (keyword.empty, None, ()):
            assert flags[name].default == keyword.default
            assert name not in keys or keys[name].default == keyword.default
