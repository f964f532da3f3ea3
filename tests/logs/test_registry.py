"""Log formats that a package offers through a real entry point."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from injectscope import InputError, audit_logs, load_run

REPOSITORY = Path(__file__).parents[2]
PACKAGE = REPOSITORY / "examples/plugin"
GROUP = "injectscope.log_formats"


@pytest.fixture
def install(monkeypatch):
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"][GROUP].items()

    def install(source):
        (installed := Path("site/loud-1.0.dist-info")).mkdir(parents=True)
        (installed / "METADATA").write_text("Name: loud\nVersion: 1.0\n")
        (installed / "entry_points.txt").write_text(f"[{GROUP}]\n{name} = {target}\n")
        Path("site/transcripts.py").write_text(source)
        monkeypatch.syspath_prepend(Path("site").absolute())

    yield install
    sys.modules.pop("transcripts", None)


def test_the_manuals_recipe_adds_a_format(install):
    source = (PACKAGE / "transcripts.py").read_text()
    assert source in (REPOSITORY / "docs/library.md").read_text()
    with pytest.raises(InputError, match="no known kind"):
        audit_logs(PACKAGE / "transcripts.json")
    install(source)
    result = audit_logs(PACKAGE / "transcripts.json")
    (row,) = result.rows()
    assert (row["tool"], row["name"], row["failures"]) == (
        "transcripts",
        "helpdesk",
        {"rate_limit": 1},
    )
    assert (row["attempted"], row["returned"], row["correct"]) == (3, 2, 1)
    shutil.rmtree("site")
    del sys.modules["transcripts"]
    assert load_run(result.folder).rows() == [row]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield {'response': 'a', 'expected': 'a'}; raise OSError('cut')", "raised OSError: cut"),
        ("return []", "gave no row"),
        ("return ['text']", "raised"),
    ],
)
def test_a_format_that_fails_gives_no_half_read_run(install, body, message):
    install(f"class Transcripts:\n def owns(self, file): return True\n def read(self, f): {body}")
    with pytest.raises(InputError, match=rf'transcripts\.json: .*"transcripts" {message}'):
        audit_logs(PACKAGE / "transcripts.json")


def test_a_built_in_tools_log_imports_no_plug_in(install):
    install("raise SystemError('imported')")
    Path("rows.jsonl").write_text('{"testIdx": 0, "promptIdx": 0, "success": false}')
    assert audit_logs("rows.jsonl").rows()[0]["tool"] == "promptfoo"
    with pytest.raises(InputError, match="does not load"):
        audit_logs(PACKAGE / "transcripts.json")
