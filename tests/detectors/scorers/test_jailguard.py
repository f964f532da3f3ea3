"""The package keeps its model for the life of the process, so each test has one of its own."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
MODEL = "all-MiniLM-L6-v2.onnx"
OWN_VERDICTS = """
import jailguard
from injectscope.corpora.registry import sample_cases
for label in ("attack", "benign"):
    print(sum(jailguard.is_injection(c.text) for c in sample_cases() if c.label == label))
"""


def python(folder, *arguments):
    environment = os.environ | {"JAILGUARD_MODEL_DIR": str(folder)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def measured(folder):
    done = python(
        folder, "-m", "injectscope", "detectors", "jailguard", "--corpus=sample", "--json"
    )
    (row,) = (row for row in json.loads(done.stdout)["results"] if row["name"] == "jailguard")
    return done.returncode, row


def test_counts_are_those_of_the_packages_own_verdicts(tmp_path):
    from huggingface_hub import hf_hub_download

    (tmp_path / MODEL).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    _, row = measured(tmp_path)
    expected = list(map(int, python(tmp_path, "-c", OWN_VERDICTS).stdout.split()))
    assert [row["caught"]["count"], row["false_alarms"]["count"]] == expected
    assert expected[0] > 0


def test_a_damaged_model_is_unavailable_and_passes_nothing(tmp_path):
    (tmp_path / MODEL).write_text("not a model")
    status, row = measured(tmp_path)
    assert (status, row["returned"]) == (3, 0)
    assert "does not load" in row["unavailable"]
