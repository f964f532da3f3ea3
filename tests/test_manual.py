"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from injectscope.cli.main import app
from tests.support.generated_docs import pages

REPOSITORY = Path(__file__).resolve().parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?:<!-- (slow|needs .*?) -->\n)?^```(sh|console|python)\n(.*?)^```", re.M | re.S
)


def commands(language, code):
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("$ injectscope " if language == "console" else "injectscope "):
            yield shlex.split(line.removeprefix("$ "), comments=True)[1:]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def resolves(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not anchor or not target.is_file():
        return target.exists()
    headings = re.findall(r"^#+ (.+)", prose(target), flags=re.M)
    return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def with_examples(slow):
    """A page's blocks may build on one another, so one slow block makes the page slow."""
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
        runnable = [
            (language, code)
            for mark, language, code in blocks
            if not mark.startswith("needs") and (language == "python" or any(commands("sh", code)))
        ]
        if runnable and any(mark == "slow" for mark, _, _ in blocks) == slow:
            yield pytest.param(runnable, id=page.name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("blocks", [*with_examples(slow=False), *with_examples(slow=True)])
def test_the_examples_run(cli, blocks):
    shutil.copytree(REPOSITORY / "examples", "examples")
    names = {"__name__": "__main__"}
    for language, code in blocks:
        if language == "python":
            exec(compile(code, "<manual>", "exec"), names)
        for arguments in commands(language, code):
            assert cli(*arguments).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_shown_command_parses_and_every_link_resolves(page):
    text, root = page.read_text(encoding="utf-8"), typer.main.get_command(app)
    for _, language, code in BLOCK.findall(text):
        if language == "python":
            compile(code, page.name, "exec")
        for name, *arguments in commands(language, code):
            root.commands[name].make_context(name, arguments).close()
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text("utf-8") != text]
    assert stale == [], "run scripts/write-docs"


def test_the_tutorials_package_adds_a_detector_and_a_corpus(cli, monkeypatch):
    import tomllib

    package = REPOSITORY / "examples/plugin"
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    installed = Path("site/loud-1.0.dist-info")
    installed.mkdir(parents=True)
    shutil.copy(package / "loud.py", "site")
    (installed / "METADATA").write_text("Name: loud\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in project["entry-points"].items()
            for name, target in entries.items()
        )
    )
    monkeypatch.syspath_prepend("site")
    rows = cli("detectors", "shouting", "--corpus", "shouts", "--json").rows
    assert [row["caught"]["count"] for row in rows if row["name"] == "shouting"] == [1]
