import pytest

from injectscope import InputError
from tests.support.logs import totals, write
from tests.support.tables import counts

STAMP = "2026-01-01T00-00-00.5"


def samples(*scores):
    about = {"target": "3", "filter": "none", "resps": [["4"]], "filtered_resps": ["4"]}
    rows = [about | {"doc_id": n, "metrics": list(own), **own} for n, own in enumerate(scores)]
    return write(f"out/samples_sums_{STAMP}.jsonl", *rows)


def results(scores, name="results", **more):
    stored = {"results": {"sums": scores}, "configs": {}, "versions": {}, "model_name": "m"}
    return write(f"out/{name}_{STAMP}.json", stored | more)


def test_a_metric_from_0_to_100_is_one_run(audit):
    samples({"f1": 100.0}, {"f1": 0.0}, {"f1": 50.0}, {"f1": 1.0})
    results({"f1,none": 37.75}, **{"n-samples": {"sums": {"effective": 4}}})
    (found,) = audit("out")
    assert (totals(found), found["mismatches"]) == ((4, 4, 1), [])
    assert (found["official"]["value"], found["official"]["of"]) == (37.75, 0)


@pytest.mark.parametrize(
    ("values", "more"),
    [
        ([0.0, 1.0, 62.0], {}),
        ([-3.0, 0.0, 1.0], {}),
        ([0.0, 1.0, 0.5], {"higher_is_better": {"sums": {"x": False}}}),
        ([["3", "4"]] * 3, {}),
    ],
)
def test_a_metric_that_gives_no_verdict_calls_no_answer_right_or_wrong(audit, values, more):
    results({"x,none": 0.5}, **more)
    (found,) = audit(samples(*({"x": value} for value in values)))
    assert (counts(found["strict"]), found["official"]["value"]) == ((0, 3, 3), 0.5)
    (found,) = audit(samples(*({"x": value, "acc": 1} for value in values)))
    assert (found["scorer"], totals(found)) == ("acc,none", (3, 3, 3))
    assert "x,none" in found["warnings"][0]


def test_a_metric_of_some_documents_is_a_mean_over_those(audit):
    results({"a,none": 0.5, "b,none": 1.0}, **{"n-samples": {"sums": {"effective": 3}}})
    found = audit(samples({"a": 1}, {"a": 0}, {"b": 1}))
    assert [(counts(row["official"]), row["mismatches"]) for row in found] == [
        ((1, 2, 0), []),
        ((1, 1, 0), []),
    ]


def test_the_results_of_an_output_path_that_names_a_file_are_found(audit):
    results({"acc,none": 1.0}, name="my_run")
    (found,) = audit(samples({"acc": 1}, {"acc": 0}))
    assert (found["model"], counts(found["official"])) == ("m", (2, 2, 0))
    assert "its rows give 1/2" in found["mismatches"][0]["reason"]


def test_results_alone_and_samples_in_an_array_are_refused_by_name(audit):
    with pytest.raises(InputError, match="--log_samples"):
        audit(results({"acc,none": 1.0}))
    with pytest.raises(InputError, match="lm-evaluation-harness's samples as one JSON array"):
        audit(write("old.jsonl", [{"doc_id": 0, "resps": [], "filtered_resps": []}]))
