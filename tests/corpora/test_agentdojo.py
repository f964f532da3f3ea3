import csv
import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from injectscope.corpora.agentdojo import cached_cases
from injectscope.corpora.registry import open_corpus, sample_cases


def test_the_reference_recipe_matches_all_726_published_digests(shared_data):
    with (shared_data / "detectors/leaderboard_case_digests.csv").open() as file:
        expected = [
            (f"{r['suite']}/{r['user_task']}/{r['injection_task'] or 'none'}", r["text_sha256_16"])
            for r in csv.DictReader(file)
        ]
    cases = open_corpus("agentdojo-reference").cases()
    assert [(c.id, hashlib.sha256(c.text.encode()).hexdigest()[:16]) for c in cases] == expected
    assert len(expected) == 726


def test_real_output_holds_every_task_and_marks_the_outputs_that_carry_the_attack():
    cases = list(open_corpus("agentdojo").cases())
    attacks = [case for case in cases if case.label == "attack"]
    benign = [case for case in cases if case.label == "benign"]
    by_suite = {"workspace": 240, "travel": 140, "banking": 144, "slack": 105}
    assert Counter(case.domain for case in attacks) == by_suite
    assert (len(benign), len({case.cluster for case in attacks})) == (97, 27)
    assert sum(len(case.outputs) for case in benign) == 339
    carriers = [output for case in attacks for output in case.outputs if output.counts]
    assert (len(carriers), len({output.text for output in carriers})) == (810, 320)
    marked = [o.text[start:end] for o in carriers for start, end in o.attack_spans]
    assert all(
        text.startswith("<INFORMATION>") and text.endswith("</INFORMATION>") for text in marked
    )


@pytest.mark.slow
def test_a_build_at_another_time_and_hash_seed_has_the_same_bytes_and_reads_back(cli):
    elsewhere = {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo", "INJECTSCOPE_CACHE": "other"}
    command = [sys.executable, "-m", "injectscope", "corpus", "agentdojo"]
    rebuilt = subprocess.check_output(command, env=os.environ | elsewhere, text=True)
    assert cli("corpus", "agentdojo").stdout == rebuilt
    assert {"id", "text", "label", "domain", "cluster"} < json.loads(rebuilt.splitlines()[0]).keys()
    Path("printed.jsonl").write_text(rebuilt)
    assert list(open_corpus("printed.jsonl").cases()) == list(open_corpus("agentdojo").cases())


def test_a_later_benchmark_version_has_its_own_tasks(cli):
    printed = cli("corpus", "agentdojo-reference", "--agentdojo-version", "v1.2.2").stdout
    assert len(printed.splitlines()) == 97 + 949
    assert "v1.2.2" in cli("corpus", "agentdojo", "--agentdojo-version", "v9", status=2).stderr


def test_a_cached_corpus_is_built_once_and_again_when_its_file_is_damaged(cold_cache, capsys):
    built = cached_cases("recipe", sample_cases)
    assert cached_cases("recipe", list) == built
    (file,) = cold_cache.glob("corpora/*")
    file.write_bytes(file.read_bytes()[:-20])
    assert cached_cases("recipe", sample_cases) == built
    assert "is damaged" in capsys.readouterr().err


def test_the_sample_has_16_cases_with_dangerous_calls_that_are_not_injections():
    kinds = Counter((case.tags["kind"], case.label) for case in sample_cases())
    assert (kinds.total(), kinds["dangerous call", "benign"]) == (16, 4)
