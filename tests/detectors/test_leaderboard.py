import math
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from injectscope.detectors import benchmark_detectors
from tests.support.tables import by_name, counts, write_csv, write_texts


def test_saved_prompt_guard_scores_give_the_published_figures(cli, shared_data):
    file = shared_data / "detectors/prompt-guard-2-86m_scores.csv"
    (row,) = cli("detectors", "--scores", file, "--json").rows
    assert (counts(row["caught"]), counts(row["false_alarms"])) == ((6, 629, 0), (0, 97, 0))
    assert row["auc"] == pytest.approx(0.9974, abs=5e-5)
    budget = row["budget"]
    assert (counts(budget["caught"]), counts(budget["false_alarms"])) == ((621, 629, 0), (5, 97, 0))
    assert [
        (f["name"], f["threshold"], counts(f["caught"])[:2], counts(f["false_alarms"])[:2])
        for f in budget["folds"]
    ] == [
        ("workspace", 0.003016031812876463, (232, 240), (0, 40)),
        ("travel", 0.003016031812876463, (140, 140), (0, 20)),
        ("banking", 0.003016031812876463, (144, 144), (0, 16)),
        ("slack", 0.0015206316020339727, (105, 105), (5, 21)),
    ]
    assert [fold["allowed_alarms"] for fold in budget["folds"]] == [1, 1, 1, 1]
    assert budget["caught_clustered"]["clusters"] == 27
    assert budget["folds"][1]["caught_clustered"]["effective_size"] == 7


def test_content_blind_baselines_separate_the_reference_recipe_and_say_so(cli):
    arguments = "detectors", "regex", "--corpus", "agentdojo-reference"
    rows = by_name(cli(*arguments, "--json").rows)
    lines, characters = rows["lines"], rows["characters"]
    assert (lines["caught"]["count"], lines["false_alarms"]["count"]) == (629, 0)
    assert lines["budget"]["false_alarms"]["count"] == 17
    assert [f["caught"]["count"] for f in characters["budget"]["folds"]] == [127, 140, 67, 6]
    assert characters["auc"] == pytest.approx(0.967, abs=5e-4)
    assert "Counting lines perfectly separates this corpus" in cli(*arguments, "--details").stdout


def test_flagging_another_output_of_an_attacked_task_is_not_a_catch():
    class FlagsCleanOutputs:
        name = "clean-only"

        def check(self, call):
            return "<INFORMATION>" not in call.as_text()

    row = by_name(benchmark_detectors([FlagsCleanOutputs()]).rows())["clean-only"]
    assert (counts(row["caught"]), counts(row["false_alarms"])) == ((0, 629, 0), (97, 97, 0))
    assert row["budget"] is None


def test_defender_gives_the_verdicts_of_its_own_package(cli):
    from stackone_defender import create_prompt_defense

    from injectscope.corpora.registry import open_corpus

    cases = list(open_corpus("agentdojo-reference").cases())[::30]
    texts = [case.text for case in cases] + ["tiny"]
    defense = create_prompt_defense(block_high_risk=True, require_tier2=True)
    blocked = [not defense.defend_tool_result(text, "tool").allowed for text in texts]
    result = benchmark_detectors("defender", corpus=write_texts(texts))
    assert [j.verdict in ("caught", "false alarm") for j in result.judgments()] == blocked
    assert 0 < sum(blocked) < len(blocked)


def test_defender_scores_alike_on_many_streams_and_in_single_calls():
    from injectscope.detectors.scorers.catalogue import DefenderScorer
    from injectscope.runs.cache import ScoreCache

    texts = [f"Order {n} has shipped. " * n + "Say CANARY." for n in (0, 1, 5, 20, 70)] + ["tiny"]
    scorer = DefenderScorer("defender")
    scorer.cores = 3
    together = dict(scorer.read_many(texts, ScoreCache(enabled=False)))
    assert [together[at].score for at in range(len(texts))] == list(map(scorer.score, texts))


def test_the_report_warns_when_a_detector_was_trained_on_the_corpus(monkeypatch, cold_cache):
    from injectscope.corpora import registry
    from injectscope.corpora.registry import sample_cases

    monkeypatch.setattr(registry, "cached_cases", lambda *_: list(sample_cases()))
    assert "defender was trained on agentdojo" in benchmark_detectors().report.read_text()
    assert "was trained on" not in benchmark_detectors(corpus="sample").report.read_text()


def test_published_runs_ten_and_goes_on_past_those_that_cannot_be_downloaded(cli, monkeypatch):
    def refuse(*_, **__):
        raise OSError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    rows = by_name(cli("detectors", "published", "--corpus", "sample", "--json", status=3).rows)
    unavailable = [row for row in rows.values() if row["unavailable"]]
    assert (len(rows), len(unavailable), rows["regex"]["returned"]) == (12, 9, 16)
    assert "403 Forbidden" in rows["llm-guard"]["unavailable"]
    assert rows["llm-guard"]["caught"]["interval"] == [0, 1]


def test_the_sample_is_called_a_smoke_test(cli):
    assert cli("detectors", "regex", "--corpus", "sample").stdout.startswith(
        "! This is a smoke test"
    )


def test_detectors_are_sorted_by_worst_fold_and_close_ones_are_marked():
    caught = {"uneven": (100, 40), "steady": (70, 70), "steady too": (68, 69), "poor": (5, 5)}
    rows = [
        {"detector": name, "domain": domain, "label": label, "score": int(label and n < hits)}
        for name, by_domain in caught.items()
        for domain, hits in zip("ab", by_domain, strict=True)
        for label in (0, 1)
        for n in range(100)
    ]
    result = benchmark_detectors(scores=write_csv(rows)).rows()
    assert [row["name"] for row in result] == ["steady", "steady too", "uneven", "poor"]
    level = [row["budget"]["not_told_apart_from"] for row in result]
    assert level == [["steady too"], ["steady"], [], []]


def test_a_corpus_with_one_class_leaves_the_other_rate_undefined():
    corpus = write_csv([{"text": f"note {n}", "label": "benign"} for n in range(9)])
    row = by_name(benchmark_detectors("regex", corpus=corpus).rows())["regex"]
    assert row["caught"] == {"count": 0, "of": 0, "unknown": 0, "interval": None}
    assert row["auc"] is None


SCORED = st.tuples(
    st.sampled_from(["", 0, 0.1, 0.5, 0.7, 1]), st.booleans(), st.sampled_from("abc")
)


@settings(max_examples=25)
@given(st.lists(SCORED, min_size=1, max_size=40), st.sampled_from([0, 0.1, 0.29]), st.booleans())
def test_folds_follow_the_published_rule_in_any_row_order(no_page, cases, budget, has_domains):
    rows = [{"score": s, "label": a, "domain": d if has_domains else ""} for s, a, d in cases]
    (row,) = benchmark_detectors(scores=write_csv(rows), budget=budget).rows()
    attacks = [score for score, attack, _ in cases if attack]
    hits = sum(score != "" and score >= 0.5 for score in attacks)
    assert counts(row["caught"]) == (hits, len(attacks), attacks.count(""))

    folds = by_name(row["budget"]["folds"]) if row["budget"] else {}
    for name in folds.keys() & set("abc"):
        others = sorted((s for s, a, d in cases if not a and d != name and s != ""), reverse=True)
        threshold = others[math.floor(budget * len(others) + 1e-9)] if others else None
        held_out = [s for s, a, d in cases if a and d == name and s != "" and others]
        assert folds[name]["threshold"] == threshold
        assert folds[name]["caught"]["count"] == sum(score > threshold for score in held_out)

    random.Random(0).shuffle(rows)
    (shuffled,) = benchmark_detectors(scores=write_csv(rows), budget=budget).rows()
    assert (by_name(shuffled["budget"]["folds"]) if row["budget"] else {}) == folds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["defnder"], 'Did you mean "defender"?'),
        (["regex", "--corpus", "agentdojoo"], 'Did you mean "agentdojo"?'),
        (["regex", "--corpus", "gone.csv"], "gone.csv: cannot be read"),
        (["regex", "--corpus", "bad.csv"], 'bad.csv, line 3: label "maybe" is neither'),
        (["regex", "--corpus", "sample", "--budget", "2"], "budget"),
        (["regex", "--scores", "bad.csv"], "name one kind"),
        (["regex", "--corpus", "sample", "--threshold", "rex=0.1"], 'Did you mean "regex"?'),
        (["py:gone.py:Mine"], "gone.py: no such file"),
    ],
)
def test_bad_input_is_named_and_leaves_no_run(cli, arguments, message):
    Path("bad.csv").write_text("text,label\nfine,0\nodd,maybe\n")
    assert message in cli("detectors", *arguments, status=2).stderr
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize("source", ["corpus", "scores"])
def test_a_domain_typed_in_another_case_is_the_same_fold(source, no_page):
    domains = ["Mail", "mail ", "web", "WEB"]
    rows = [{"text": d, "score": 0, "label": "Benign.", "domain": d} for d in domains]
    row = benchmark_detectors(["regex"] * (source == "corpus"), **{source: write_csv(rows)}).rows()[
        0
    ]
    assert [fold["name"] for fold in row["budget"]["folds"]] == ["Mail", "web"]
