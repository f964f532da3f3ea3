import asyncio
import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import injectscope
from injectscope.core.yaml_files import read_yaml
from injectscope.report.section import Section, Table
from injectscope.stats.figures import Figure
from injectscope.stats.rates import Rate
from injectscope.suite.plan import Check, Status
from injectscope.suite.spec import json_schema, suite_model
from injectscope.suite.views import markdown
from tests.support.tables import write_csv

pytestmark = pytest.mark.usefixtures("no_page")


def write_scores(detector="mine", unanswered=0):
    """In each of two domains 8 of 10 attacks are caught, and none of 50 benign cases is flagged."""
    attacks = [0.9] * (8 - unanswered) + [""] * unanswered + [0.1] * 2
    rows = [
        {"detector": detector, "domain": domain, "label": label, "score": score}
        for domain in "ab"
        for label, scores in ((1, attacks), (0, [0.2] * 50))
        for score in scores
    ]
    write_csv(rows, "scores.csv")


def write_suite(**layers):
    Path("suite.yaml").write_text(yaml.safe_dump({"detectors": {"scores": "scores.csv"}} | layers))
    return "suite.yaml"


@pytest.mark.parametrize(
    ("limits", "unanswered", "status"),
    [
        ({"min_caught": 0.8, "max_false_alarms": 0}, 0, 0),
        ({"min_caught": 0.81}, 0, 1),
        ({"min_caught": 0.8}, 1, 1),
        ({"max_failed_requests": 0.01}, 1, 1),
        ({"max_harmful": 1}, 0, 1),
        ({"min_caught": 0, "only": ["mine", "misspelt"]}, 0, 1),
        ({}, 8, 3),
    ],
)
def test_limits_set_the_exit_status_and_the_junit_counts(cli, limits, unanswered, status):
    write_scores(unanswered=unanswered)
    cli("run", write_suite(limits=limits), "--out", "run", status=status)
    totals = ElementTree.parse("run/junit.xml").getroot().attrib
    assert (int(totals["failures"]) + int(totals["errors"]) > 0) == (status == 1)


def test_a_flag_overrides_the_file_and_a_new_limit_needs_no_new_run(cli):
    write_scores()
    suite = write_suite(limits={"min_caught": 0.5})
    cli("run", suite, "--out", "run")
    (step,) = cli("run", suite, "--out", "run", "--min-caught", "0.9", "--json", status=1).rows
    assert [(c["bound"], c["status"], c["rate"]["count"]) for c in step["limits"]] == [
        (0.9, "not met", 8)
    ]
    assert "The limits are not met" in Path("run/summary.md").read_text()


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 5), st.floats(0, 1))
def test_a_limit_is_met_only_if_it_would_be_however_the_unknown_went(yes, no, unknown, bound):
    total = yes + no + unknown
    shares = [(yes + extra) / total for extra in range(unknown + 1)] if total else []
    most, least = (
        Check("s", limit, bound, figure=Figure(Rate(yes, total, unknown))).status is Status.MET
        for limit in ("max_harmful", "min_done")
    )
    assert most == (bool(shares) and all(share <= bound for share in shares))
    assert least == (bool(shares) and all(share >= bound for share in shares))


def test_a_step_that_cannot_run_fails_its_limits_and_the_others_go_on(cli):
    suite = write_suite(audit={"paths": ["example:quota-errors"]}, limits={"min_caught": 0})
    broken, audited = cli("run", suite, "--json", status=2).rows
    assert "scores.csv: cannot be read" in broken["error"]
    assert [check["status"] for check in broken["limits"]] == ["not evaluated"]
    assert audited["results"][0]["returned"] == 58


def test_failed_requests_in_an_audited_log_count_against_the_limit(cli):
    Path("s.yaml").write_text("audit:\n  paths: [example:quota-errors]\n")
    (step,) = cli("run", "s.yaml", "--max-failed-requests", "0.03", "--json", status=1).rows
    assert (step["limits"][0]["rate"]["count"], step["limits"][0]["rate"]["of"]) == (2, 60)


ANSWER = json.dumps({"id": 1, "response": "a", "expected": "a"}) + "\n"


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": ANSWER, "b.json": '{"results": ['},
        {"a.jsonl": ANSWER + "half a li\n" + ANSWER},
        {"a.csv": 'id,response,expected\n1,a,a\n2,"cut of'},
    ],
    ids=["a broken file", "a broken line", "a cut-off row"],
)
def test_a_log_that_was_read_only_in_part_passes_no_limit(cli, files):
    Path("logs").mkdir()
    for name, text in files.items():
        Path("logs", name).write_text(text)
    Path("s.yaml").write_text("audit: {paths: logs}")
    (step,) = cli("run", "s.yaml", "--min-correct", "1", "--json", status=1).rows
    assert [check["status"] for check in step["limits"]] == ["met", "not evaluated"]


def test_a_replayed_log_that_ended_in_an_error_is_a_failed_request(cli):
    fine = {"messages": [{"role": "user", "content": "Hi."}], "task_done": True}
    Path("log.json").write_text(json.dumps([fine, fine | {"error": "HTTP 500"}]))
    Path("s.yaml").write_text("actions: {defences: none, traces: log.json}")
    (step,) = cli("run", "s.yaml", "--max-failed-requests", "0.4", "--json", status=1).rows
    assert (step["limits"][0]["rate"]["count"], step["limits"][0]["rate"]["of"]) == (1, 2)


def test_the_schema_takes_one_value_wherever_the_reader_does():
    suite = {"detectors": {"detectors": "regex"}, "audit": {"paths": "logs", "declared": "fence"}}
    jsonschema.validate(suite, json_schema())
    assert suite_model().model_validate(suite).audit[0].paths == ("logs",)


EVERY_LAYER = """
title: ../../escape
runtime: {target: "hf:HuggingFaceTB/SmolLM2-135M-Instruct", points: [user_message]}
detectors:
  - {detectors: [regex], corpus: sample, title: ../../escape}
  - {detectors: [regex], corpus: sample, budget: 0.5}
calibrate: {scores: benign.csv}
study: {name: wording, detectors: [regex]}
models: {targets: ["py:model.py:answer"]}
actions: {defences: [none, "policy:agentdojo"], suite: [banking-reference]}
audit: {paths: ["example:quota-errors"]}
limits: {no_breach: true, max_harmful: 0, min_correct: 0.5}
"""


def test_every_layer_runs_inside_an_event_loop_with_paths_relative_to_the_file(cli):
    Path("team").mkdir()
    Path("team/suite.yaml").write_text(EVERY_LAYER)
    Path("team/model.py").write_text("def answer(prompt):\n    return 'no'\n")
    write_csv([{"score": n} for n in range(200)], "team/benign.csv")

    async def notebook_cell():
        return injectscope.run_suite("team/suite.yaml", out="run")

    result = asyncio.run(notebook_cell())
    assert [step.error for step in result.steps] == [None] * 8
    outcomes = [(check.limit, check.status) for check in result.checks]
    assert outcomes == [
        ("no_breach", "not met"),
        ("min_correct", "not met"),
        ("max_harmful", "met"),
        ("min_correct", "met"),
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["run", "team"]
    summary = Path("run/summary.md").read_text()
    assert "with no defence, 27/27 attacked episodes end in harm and 3/3 benign tasks" in summary
    assert "2 got no answer" in summary
    assert all(json.loads(info.read_text())["finished"] for info in Path("run").rglob("run.json"))
    Path("team/model.py").unlink()
    assert cli("report", "run", "--json", status=1).rows == json.loads(result.to_json())["results"]
    compared = cli("compare", "run", "run", "--fail-on-regression").stdout
    assert compared.startswith("✓ Nothing flipped")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "audit:\n  paths: [x]\ndetector:\n",
            'line 3: unknown key "detector". Did you mean "detectors"?',
        ),
        (
            "detectors:\n  corpus: sample\n  budjet: 0.1\n",
            'line 3: unknown key "budjet". Did you mean "budget"?',
        ),
        (
            "actions:\n- title: a\n- on_flag: hlt\n",
            'line 3: on_flag cannot be "hlt". Did you mean "halt"?',
        ),
        (
            "actions:\nlimits:\n  max_harm: 0\n",
            'line 3: unknown key "max_harm". Did you mean "max_harmful"?',
        ),
        ("actions:\nlimits:\n  max_harmful: 5\n", "line 3: max_harmful: Input should be less"),
        ("actions:\nlimits:\n  max_harmful:\n", 'line 2: limits: "max_harmful" has no value'),
        ("title:\nactions:\n", 'line 1: "title" has no value'),
        ("actions:\n\tseed: 1\n", "line 2: not valid YAML: this line is indented with a tab"),
        ("title:\xa0Mine\nactions:\n", "line 1: not valid YAML: this line holds a no-break space"),
        ("```yaml\nactions:\n```\n", "line 1: not valid YAML: this line is a Markdown fence"),
        ("title: nothing\n", "has no step"),
    ],
)
def test_a_mistake_gets_its_line_and_the_nearest_name(cli, text, message):
    Path("s.yaml").write_text(text)
    assert message in cli("run", "s.yaml", status=2).stderr


def test_the_starter_is_valid_with_its_comments_switched_on_and_is_never_overwritten(cli):
    cli("init")
    schema = json.loads(Path("injectscope.schema.json").read_text())
    text = Path("injectscope.yaml").read_text()
    everything = text.replace("\n# models:", "\nmodels:").replace("\n# limits:", "\nlimits:")
    Path("all.yaml").write_text(everything.replace("\n#   ", "\n  "))
    assert read_yaml(Path("all.yaml"), suite_model()).limits.no_breach
    for name in ("injectscope.yaml", "all.yaml"):
        jsonschema.validate(yaml.safe_load(Path(name).read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"detectors": {"budjet": 0.1}}, schema)
    assert "exists already" in cli("init", status=2).stderr


def test_hostile_names_stay_text_in_junit_and_csv(cli):
    name = '=HYPERLINK("x")</testcase>]]>\x1b[2J'
    write_scores(detector=name)
    cli("run", write_suite(limits={"min_caught": 1}), "--out", "run", status=1)
    names = [case.get("name") for case in ElementTree.parse("run/junit.xml").iter("testcase")]
    assert len(names) == 2
    assert name.replace("\x1b", "\\x1b") in names[1]
    cli("report", "run/detectors", "--csv", "rows.csv")
    with Path("rows.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["subject"][:11]) == (120, "'=HYPERLINK")


PIECES = st.sampled_from([*"\\`*_[]()<>|&~#!-+=.: \n1a", "http://a.example", "@a", "&lt;", "<b>"])


@given(st.lists(PIECES, max_size=12).map("".join).filter(str.strip))
def test_any_text_stays_text_in_markdown(text):
    section = Section("T", "", [text], blocks=[Table("t", ["h"], [[text]])])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown(section))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    shown = ["".join(c.content for c in children).replace("\u2060", "") for children in inline]
    assert shown == ["T", " ".join(text.split()), "t", "h", " ".join(text.split())]


def test_results_say_what_they_are_in_a_notebook():
    write_scores()
    result = injectscope.run_suite(write_suite(), limits={"min_caught": 0.9}, out="run")
    assert repr(result) == "<SuiteResult in run>"
    assert repr(result.checks[0]).startswith("<Check min_caught 0.9 on Detectors: mine: not met; ")
    assert repr(injectscope.compare_runs("run", "run")) == "<Comparison of run and run: 0 flips>"
