"""The hook as the process that an agent starts: it blocks whatever fails."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from platformdirs import user_state_path

import injectscope
from injectscope.core.state import memory_file
from injectscope.hooks import client
from injectscope.hooks.resident import Resident
from injectscope.hooks.settings import hook_command

SOURCE = Path(injectscope.__file__).parent
HOOK = [sys.executable, "-m", "injectscope", "hook"]


@pytest.fixture(autouse=True)
def _end_residents():
    yield
    shutil.rmtree(client.state_folder() / "hooks", ignore_errors=True)


def event(command="ls", id="1"):
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": id}
    return json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/shop", **call})


def hook(*words, input=None, **options):
    command = [*HOOK, *(words or ["coding-agent"])]
    given = event() if input is None else input
    return subprocess.run(command, input=given, capture_output=True, text=True, **options)


def until(holds):
    for _ in range(600):
        if found := holds():
            return found
        time.sleep(0.05)
    raise AssertionError("It never came about.")


def resident():
    address = until(lambda: next((client.state_folder() / "hooks").glob("*.socket"), None))
    return int(address.with_suffix(".pid").read_text())


def assert_blocks(finished, reason):
    assert (finished.returncode, finished.stdout) == (2, "")
    assert reason in finished.stderr
    assert "Traceback" not in finished.stderr


def test_one_resident_answers_until_it_is_killed_and_the_history_outlives_it():
    first = hook()
    assert (first.returncode, first.stdout, first.stderr) == (0, "", "")
    pid = resident()
    loaded = hook(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert not any(name in loaded.stderr for name in ("pydantic", "typer", "subprocess"))
    assert_blocks(hook(input="{"), "it is not JSON")
    assert resident() == pid
    os.kill(pid, signal.SIGKILL)
    assert '"ask"' in hook(input=event("git push")).stdout
    until(lambda: resident() != pid)


def test_an_idle_resident_ends_and_only_its_user_could_reach_it(monkeypatch):
    monkeypatch.setattr("injectscope.hooks.resident.IDLE_SECONDS", 0.01)
    address = client.resident_address(options := client.Options("coding-agent"))
    monkeypatch.chdir(address.parent)
    Resident(options).serve(address)
    assert (address.exists(), address.parent.stat().st_mode & 0o777) == (False, 0o700)


def test_parallel_calls_cannot_all_fit_under_a_cap():
    Path("own.yaml").write_text("rules: [{tool: Bash, action: allow, calls: {at_most: 2}}]")
    prompt = json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "Go."})
    hook("own.yaml", input=prompt)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda n: hook("own.yaml", input=event(id=str(n))), range(6)))
    assert [a.returncode for a in answers] == [0] * 6
    assert sum(not a.stdout for a in answers) == 2


def test_an_edit_of_the_policy_holds_at_once_and_a_broken_one_blocks():
    (policy := Path("own.yaml")).write_text("extends: coding-agent")
    assert hook("own.yaml").stdout == ""
    resident()
    policy.write_text("extends: coding-agent\nrules: [{tool: Bash, action: deny}]")
    assert '"deny"' in hook("own.yaml").stdout
    policy.write_text("extends: coding-agent\nrules: [{tool: Bash, action: dny}]")
    assert_blocks(hook("own.yaml"), "own.yaml, line 2")


def test_an_upgrade_ends_the_resident_and_a_broken_install_blocks(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "lib/injectscope")
    environment = os.environ | {"PYTHONPATH": str(copy.parent)}
    assert hook(env=environment).returncode == 0
    resident()
    (copy / "gate/policy.py").write_text("import a_missing_library")
    assert_blocks(hook(env=environment), "a_missing_library")
    (copy / "hooks/resident.py").write_text("(")
    assert_blocks(hook(env=environment), "hook failed")
    (copy / "hooks/client.py").write_text("import a_missing_library")
    assert_blocks(hook(env=environment), "a_missing_library")
    (copy / "__init__.py").write_text("(")
    command = hook_command(client.Options("coding-agent"))
    installed = subprocess.run(command, shell=True, env=environment, capture_output=True, input=b"")
    assert installed.returncode == 2


def test_a_memory_that_fails_blocks_and_one_that_is_removed_is_not_a_clean_start():
    prompt = json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "Go."})
    hook(input=prompt)
    resident()
    assert hook(input=event("git push")).stdout == ""
    for file in client.state_folder().glob("memory.*"):
        file.unlink()
    assert '"ask"' in hook(input=event("git push")).stdout
    database = sqlite3.connect(client.state_folder() / "memory.sqlite3")
    database.executescript(
        "CREATE TRIGGER full BEFORE INSERT ON rows BEGIN SELECT RAISE(ABORT, 'disk full'); END"
    )
    database.close()
    assert_blocks(hook(), "memory cannot be used")


def test_its_own_deadline_blocks():
    command = [*HOOK, "coding-agent", "--deadline", "0.2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as silent:
        assert silent.wait(30) == 2
        assert b"no answer within" in silent.stderr.read()
    os.mkfifo("never.yaml")
    assert hook("never.yaml", "--deadline", "0.2").returncode == 2


def test_bad_usage_and_a_folder_that_others_can_use_block_but_not_in_watch_mode():
    assert_blocks(hook("coding-agent", "--wach"), "its command is wrong")
    (folder := client.state_folder() / "hooks").mkdir()
    folder.chmod(0o777)
    assert_blocks(hook(), "only you can use")
    assert hook("coding-agent", "--watch").returncode == 1


def test_the_client_and_the_memory_agree_on_the_state_folder(monkeypatch):
    assert client.state_folder() == memory_file().parent == Path(os.environ["INJECTSCOPE_STATE"])
    with monkeypatch.context() as patch:
        patch.delenv("INJECTSCOPE_STATE")
        assert client.state_folder() == memory_file().parent == user_state_path("injectscope")
