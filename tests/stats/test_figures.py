from hypothesis import given
from hypothesis import strategies as st

from injectscope.stats.figures import TaggedCases
from injectscope.stats.rates import ClusteredRate, Event

CASES = st.lists(
    st.tuples(st.sampled_from("ab"), st.sampled_from(Event), st.sampled_from(["", *"xyz"]))
)


@given(CASES)
def test_a_figure_counts_exactly_the_cases_that_its_filter_selects(cases):
    tagged = TaggedCases.of(
        ({"side": s, "hit": event.value}, cluster) for s, event, cluster in cases
    )
    figure = tagged.where({"side": "a"}).figure("hit", "yes")
    plain = ClusteredRate.tally(
        (cluster or at, event) for at, (side, event, cluster) in enumerate(cases) if side == "a"
    )
    assert figure.rate == plain.rate
    assert str(figure) == str(plain)
    assert len(tagged.where(figure.cases)) == plain.rate.count
