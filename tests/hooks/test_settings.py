import json
from pathlib import Path

import pytest

from injectscope.hooks.agents import AGENTS
from injectscope.hooks.settings import settings_file

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./their-hook"}]}


@pytest.mark.parametrize("name", AGENTS)
def test_installing_keeps_what_was_there_and_removing_restores_it(cli, name):
    path = settings_file(AGENTS[name])
    path.parent.mkdir(parents=True)
    before = json.dumps(
        {"theme": "é", "hooks": {"SessionStart": [THEIRS]}}, indent=4, ensure_ascii=False
    )
    (real := Path("dotfile").absolute()).write_text(before + "\n")
    real.chmod(0o640)
    path.symlink_to(real)
    Path("own.yaml").write_text("extends: coding-agent")

    assert "+ " in cli("hook", "coding-agent", "--install", name, "--watch").stdout
    assert (
        f"hook {Path('own.yaml').absolute()} --agent"
        in cli("hook", "own.yaml", "--install", name).stdout
    )
    assert "has the hook already" in cli("hook", "own.yaml", "--install", name).stdout
    hooks = json.loads(real.read_text())["hooks"]
    assert hooks["SessionStart"][0] == THEIRS
    assert [len(groups) for groups in hooks.values()] == [2, *[1] * (len(AGENTS[name].moments) - 1)]

    cli("hook", "--remove", name)
    assert (real.read_text(), real.stat().st_mode & 0o777) == (before + "\n", 0o640)
    assert "does not have the hook" in cli("hook", "--remove", name).stdout


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        ("coding-agent", '{\n// A comment.\n"a": 1}', "line 2"),
        ("coding-agent", '{"hooks": []}', "must be a JSON object"),
        ("coding-agent", '{"hooks": {"PreToolUse": {}}}', "must be a list"),
        ("coding-agnt", "{}", "coding-agent"),
    ],
)
def test_nothing_is_written_where_something_is_wrong(cli, policy, settings, message):
    path = settings_file(AGENTS["claude-code"])
    path.parent.mkdir(parents=True)
    path.write_text(settings)
    assert message in cli("hook", policy, "--install", "claude-code", status=2).stderr
    assert path.read_text() == settings


def test_settings_that_turn_hooks_off_are_an_error(cli):
    path = settings_file(AGENTS["claude-code"])
    path.parent.mkdir(parents=True)
    path.write_text('{"disableAllHooks": true}')
    finished = cli("hook", "coding-agent", "--install", "claude-code", status=2)
    assert "nothing is guarded" in finished.stderr
