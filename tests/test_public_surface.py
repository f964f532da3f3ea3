"""Every name and flag here is a promise: add to these lists, and never take from them."""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import typer.main

import injectscope
from injectscope.cli.main import app

PROMISED = Path(__file__).parent / "fixtures/public-surface.json"
PACKAGES = ("", ".runtime", ".detectors", ".models", ".actions", ".audit")


def parameters(value):
    if inspect.isclass(value) and issubclass(value, injectscope.Result):
        return []  # Results are returned, and never made by a caller.
    builtin = inspect.isclass(value) and "injectscope" not in (
        value.__init__.__module__ if inspect.isfunction(value.__init__) else ""
    )
    return [] if builtin or not callable(value) else list(inspect.signature(value).parameters)


def surface():
    modules = [importlib.import_module(f"injectscope{package}") for package in PACKAGES]
    names = {f"{m.__name__}.{n}": parameters(getattr(m, n)) for m in modules for n in m.__all__}
    commands = typer.main.get_command(app).commands.items()
    flags = {
        f"injectscope {n}": [o for p in c.params for o in p.opts if o[0] == "-"]
        for n, c in commands
    }
    return {name: " ".join(words) for name, words in (names | flags).items()}


def test_the_names_parameters_and_flags_are_the_promised_ones():
    assert surface() == json.loads(PROMISED.read_text())


def test_the_lazy_names_are_exactly_the_public_ones():
    assert sorted(name for names in injectscope._HOMES.values() for name in names) == sorted(
        injectscope.__all__
    )


def test_help_loads_no_heavy_library():
    probe = "import sys, injectscope.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"numpy", "pydantic", "httpx", "torch", "transformers", "matplotlib"} & set(loaded)
