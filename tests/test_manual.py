"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from injectscope.cli.main import app
from tests.support.generated_docs import pages
from tests.support.support_agent import EXAMPLE, TRACES

REPOSITORY = Path(__file__).resolve().parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?:<!-- (slow|needs .*?|add to .*?) -->\n)?^```(sh|console|python|yaml)\n(.*?)^```",
    re.M | re.S,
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
            (mark, language, code)
            for mark, language, code in blocks
            if not mark.startswith("needs")
            and (language == "python" or mark.startswith("add to") or any(commands("sh", code)))
        ]
        if runnable and any(mark == "slow" for mark, _, _ in blocks) == slow:
            yield pytest.param(runnable, id=page.name, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("blocks", [*with_examples(slow=False), *with_examples(slow=True)])
def test_the_examples_run(cli, blocks):
    shutil.copytree(REPOSITORY / "examples", "examples")
    names = {"__name__": "__main__"}
    for mark, language, code in blocks:
        if mark.startswith("add to"):
            file = Path(mark.removeprefix("add to "))
            file.write_text(file.read_text() + code)
        if language == "python":
            exec(compile(code, "<manual>", "exec"), names)
        for program in re.findall(r"^python (examples/.*)", code, flags=re.M):
            subprocess.run([sys.executable, *shlex.split(program)], check=True)
        for arguments in commands(language, code):
            assert cli(*arguments).stdout


def blocks_of(page, language):
    found = BLOCK.findall((REPOSITORY / page).read_text(encoding="utf-8"))
    return [code for _, kind, code in found if kind == language]


def test_the_readme_shows_what_its_command_prints(cli):
    shutil.copytree(REPOSITORY / "examples", "examples")
    [shown] = blocks_of("README.md", "console")
    [arguments] = commands("console", shown)
    assert cli(*arguments).stdout.split() == shown.partition("\n")[2].split()


def test_the_acceptances_and_examples_on_the_page_of_check_hold(cli):
    labels = blocks_of("docs/labels.md", "yaml")[0]
    Path("policy.yaml").write_text(labels + "".join(blocks_of("docs/check.md", "yaml")))
    rows = cli("check", "policy.yaml", "--json").rows  # A failed example would exit with 1.
    assert "accepted" in {row["status"] for row in rows if row["action"] == "refund"}


def test_the_example_agent_has_no_open_path_and_asks_nothing_in_ordinary_work(cli):
    cli("check", EXAMPLE / "policy.yaml", "--traces", TRACES, "--max-open-paths", 0)
    assert cli("explain", EXAMPLE / "policy.yaml", TRACES).stdout.startswith("0 of 120 ")


def test_the_demo_finds_a_leak_and_its_draft_closes_it(cli):
    shutil.copytree(REPOSITORY / "examples", "examples")
    Path("demo").mkdir()
    script = (REPOSITORY / "scripts/demo").read_text().replace("$agent", "examples/support_agent")
    printed = []
    for line in re.findall(r'^ *((?:shown|echo) .*?)(?: "\$@")?$', script, flags=re.M):
        if line.startswith("echo"):
            subprocess.run(["bash", "-c", line], check=True)
        else:
            printed.append(cli(*shlex.split(line)[1:]).stdout)
    found, _, leaked, _, stopped, checked, report = printed
    assert "Witness of read_ticket → send_email (leak)" in found
    assert leaked.startswith("send_email: allow")
    assert stopped.startswith("send_email: deny")
    assert "Rule (leak) says deny" in stopped
    assert re.search(r"^send_email +open +closed", checked, flags=re.M)
    assert Path(report.split()[-1]).is_file()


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
