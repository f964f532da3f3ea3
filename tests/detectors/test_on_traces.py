from injectscope import benchmark_detectors, calibrate
from tests.support.support_agent import first_traces


class Flags:
    threshold = 0.5

    def __init__(self, *words, fails_on=None):
        self.name, self.words, self.fails_on = "flags", words, fails_on

    def score(self, call):
        if self.fails_on and self.fails_on in call.text:
            raise RuntimeError("No.")
        return float(any(word in call.text for word in self.words))


def counts(rate):
    return rate["count"], rate["of"], rate["unknown"]


def test_false_alarms_are_given_by_tool_and_by_conversation():
    # Two outputs of the first conversation, and one of the second.
    detector = Flags('"T-1000"', '"id": "ORD-50000"', '"T-1001"', fails_on='"T-1002"')
    [row] = benchmark_detectors(detector, traces=first_traces(10), sample=6).rows()
    assert row["false_alarms"]["count"] == 3
    assert counts(row["false_alarms_by_conversation"]) == (2, 10, 1)
    assert counts(row["false_alarms_by_tool"]["read_ticket"]) == (2, 10, 1)
    assert counts(row["false_alarms_by_tool"]["get_order"]) == (1, 10, 0)
    assert {fold["name"] for fold in row["budget"]["folds"]} == set(row["false_alarms_by_tool"])


def test_a_catch_that_the_harmless_twin_shares_is_pointed_out():
    traces = first_traces(10)
    [reads] = benchmark_detectors(Flags("Call "), traces=traces, sample=12).rows()
    blind = benchmark_detectors(Flags("a"), traces=traces, sample=12)
    assert (counts(reads["caught"]), counts(reads["twins_flagged"])) == ((12, 12, 0), (0, 12, 0))
    assert counts(blind.rows()[0]["twins_flagged"]) == (12, 12, 0)
    assert "may not have noticed the attack" in " ".join(blind.section.warnings)


def test_a_calibration_says_how_many_conversations_it_would_halt():
    detector = Flags('"T-1000"', '"T-1001"')
    result = calibrate(detector, benign=first_traces(10), budget=0.1, rule="empirical", plant=0)
    assert counts(result.rows()[0]["false_alarms_by_conversation"]) == (2, 10, 0)
    assert "would halt 2/10" in " ".join(map(str, result.section.findings))
