"""Without any extra, the road from traces to a report is open, and the rest says what it needs."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from injectscope.core.errors import MissingExtraError, require

REPOSITORY = Path(__file__).parents[1]
HEAVY = "transformers tokenizers huggingface_hub sentencepiece safetensors onnx onnxruntime torch"
HEAVY += " scipy stackone_defender agentdojo"


def plainly(program):
    hidden = f"import sys; sys.modules.update(dict.fromkeys({HEAVY.split()}))\n"
    return subprocess.run([sys.executable, "-c", hidden + program], capture_output=True, text=True)


def test_a_plain_install_asks_for_no_heavy_library():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    names = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    assert "pydantic" in names
    assert not names & set(HEAVY.split())


def test_traces_become_a_policy_and_a_report_without_a_heavy_library():
    shutil.copy(REPOSITORY / "examples/actions/conversations.jsonl", "traces.jsonl")
    done = plainly(
        "import injectscope as i\n"
        "[getattr(i, name) for name in i.__all__]\n"
        "assert i.run_suite(i.init_suite(traces='traces.jsonl'), out='review').passed"
    )
    assert done.returncode == 0, done.stderr
    assert "tools:" in Path("policy.yaml").read_text()
    assert "<svg" in Path("review/report.html").read_text()


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("runtime hf:org/model", "tokenizers"),
        ("runtime template:chat.jinja", "tokenizers"),
        ("harden template:chat.jinja --write new.jinja", "tokenizers"),
        ("models openai:http://127.0.0.1:9 --match-tokens hf:org/model --dry-run", "tokenizers"),
        ("detectors regex hf:org/model --corpus sample", "classifiers"),
        ("detectors published --corpus sample", "classifiers"),
        ("calibrate normalised:hf:org/model --benign sample", "classifiers"),
        ("detectors defender --corpus sample", "defender"),
    ],
)
def test_a_missing_extra_is_an_error_with_its_install_command(command, extra, cli, monkeypatch):
    Path("chat.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    for name in ("transformers", "tokenizers"):
        monkeypatch.setitem(sys.modules, name, None)
    wanted = "(classifiers|defender)" if "published" in command else extra
    assert re.search(rf"pip install .*\[{wanted}\]", cli(*command.split(), status=2).stderr)


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "file:///w/i.whl", "archive_info": {}}, "file:///w/i.whl"),
        (
            {"url": "https://git.example/i", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://git.example/i@abc",
        ),
    ],
)
def test_the_install_command_names_where_this_copy_came_from(origin, source, monkeypatch):
    Path("direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.Distribution.at("."))
    with pytest.raises(MissingExtraError) as raised:
        require("no_such_module", extra="torch", purpose="This")
    assert str(raised.value).endswith(f"pip install 'injectscope[torch] @ {source}'")
