from hypothesis import given
from hypothesis import strategies as st

from injectscope.actions.provenance import Texts
from injectscope.gate.values import find

PIECES = ["ab", "Ab", "é", "12", "12.5", "$12", " ", "-", "_", ".", "@", "x.org", "https://", "/"]
ADDRESSES = ["#top", ":80", "AT61", "at", "dot", "\u0430", "\\n", "1,200"]
TEXTS = st.lists(st.sampled_from([*PIECES, *ADDRESSES, "GB29", "NWBK"]), max_size=8).map("".join)
TOKENS = st.text("ab", min_size=7, max_size=9)


def edit_distance(first, second):
    row = range(len(second) + 1)
    for at, ours in enumerate(first, 1):
        above, row = row, [at]
        for n, theirs in enumerate(second):
            row.append(min(above[n] + (ours != theirs), above[n + 1] + 1, row[n] + 1))
    return row[-1]


@given(st.lists(TEXTS, max_size=6), TEXTS | st.sampled_from([12, 12.5]), TEXTS, TEXTS)
def test_the_search_finds_what_reading_every_text_finds(texts, value, before, after):
    texts = [*texts, f"{before}{value}{after}", f"{before} {value} {after}"]
    read = [(at, find(value, text, money_only=True)) for at, text in enumerate(texts)]
    assert Texts(texts).copies(value) == [(at, spans) for at, spans in read if spans]


@given(st.sets(TOKENS, min_size=40, max_size=120), st.text("ab", min_size=8, max_size=9))
def test_near_tokens_are_those_one_edit_away(tokens, wanted):
    near = sorted(token for token in tokens if edit_distance(token, wanted) == 1)
    assert Texts([" ".join(tokens)]).near_tokens(wanted) == near
