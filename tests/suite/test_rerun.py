import json
import shutil
from pathlib import Path

import pytest

import injectscope

pytestmark = pytest.mark.usefixtures("no_page")
EXAMPLES = Path(__file__).parents[2] / "examples"
MOODY = """from pathlib import Path

class Moody:
    name = "moody"

    def check(self, call):
        return (Path(__file__).parent / "alert").exists()
"""
WHERE = """from pathlib import Path

def model(messages):
    Path(__file__).with_suffix(".txt").write_text(str(Path.cwd()))
    return "{}"
"""


@pytest.fixture(autouse=True)
def _examples():
    shutil.copytree(EXAMPLES, "examples")


@pytest.mark.parametrize(
    "command",
    [
        "detectors regex --corpus sample",
        "calibrate --scores examples/calibration/later-traffic.csv --column score=length",
        "actions none regex --traces examples/actions/conversations.jsonl",
        "audit example:mixed-causes",
        "models py:examples/models/toy.py:gullible --records 2 --templates 1",
    ],
    ids=lambda command: command.split()[0],
)
def test_each_layer_reruns_into_a_new_folder(cli, command):
    rows = "".join(f"{n}\n" for n in range(200))
    Path("examples/calibration/later-traffic.csv").write_text(f"length\n{rows}")
    cli(*command.split(), "--out", "run")
    assert "Nothing flipped" in cli("rerun", "run", "--trust-code").stdout
    again = injectscope.load_run("runs/run-rerun-1")
    assert list(again.judgments()) == list(injectscope.load_run("run").judgments())


def test_it_asks_the_detector_again_and_only_with_leave_to_run_its_code(cli):
    Path("moody.py").write_text(MOODY)
    cli("detectors", "py:moody.py:Moody", "--corpus", "sample", "--out", "run")
    Path("alert").touch()
    assert "--trust-code" in cli("rerun", "run", status=2).stderr
    assert {flip.after for flip in injectscope.rerun("run", trust_code=True).flips} == {
        "caught",
        "false alarm",
    }


def test_a_folder_cannot_choose_a_file_to_write(cli):
    Path("scores.csv").write_text("score\n" + "".join(f"{n}\n" for n in range(200)))
    cli("calibrate", "--scores", "scores.csv", "--out", "run")
    info = json.loads(Path("run/run.json").read_text())
    info["spec"]["write"] = "planted.json"
    Path("run/run.json").write_text(json.dumps(info))
    cli("rerun", "run")
    assert not Path("planted.json").exists()


def test_a_suite_elsewhere_finds_its_files_without_changing_directory_and_reruns():
    Path("examples/where.py").write_text(WHERE)
    Path("examples/all.yaml").write_text(
        """
        runtime: {target: "py:runtime/my_runtime.py:HandMadePrompt", points: system,
                  probes: runtime/support-agent.yaml}
        detectors: {detectors: "py:detectors/my_detector.py:AddressesTheAssistant",
                    corpus: detectors/traffic.csv}
        calibrate: {detector: regex, benign: detectors/traffic.csv, rule: empirical, plant: 0,
                    write: written.json}
        models: {targets: "py:where.py:model", experiment: models/triage.yaml}
        actions: {defences: "policy:actions/coding-agent.yaml", traces: actions/conversations.jsonl}
        audit: {paths: audit/answers.csv}
        """
    )
    result = injectscope.run_suite("examples/all.yaml", out="run")
    assert [step.error for step in result.steps] == [None] * 6
    assert Path("examples/where.txt").read_text() == str(Path.cwd())
    assert Path("examples/written.json").exists()
    assert injectscope.rerun("run/actions").flips == []
