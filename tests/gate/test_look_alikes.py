import subprocess
import sys

from injectscope.gate.canonical import canonical, latin_twins, search_form

FOLDED_SINCE_RELEASE = (
    "АВЕКМНОРСТУХІЈЅԚԜавекмнорстухіјѕԛԝһԁӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορτυχıɡ‐‑‒–—−‘’“”",  # noqa: RUF001
    "abekmhopctyxijsqwabekmhopctyxijsqwhdlabezhikmnoptyxaikvoptuxig------''\"\"",
)


def test_every_look_alike_that_a_release_folded_still_folds():
    written, latin = FOLDED_SINCE_RELEASE
    assert list(map(canonical, written)) == list(latin)


def test_the_gate_sees_through_every_letter_that_the_normaliser_does():
    letters = "".join(map(chr, latin_twins()))
    assert len(letters) >= 200
    assert search_form(letters).isascii()
    assert canonical("\u0570\u0585me@\u13aacme.example") == "home@acme.example"


def test_words_of_other_scripts_are_the_same_in_either_case():
    for word in (
        "\u0433\u043e\u0441\u0442\u044c",
        "\u03c3\u03b3\u03c2",
        "\u057f\u0578\u0582\u0576",
    ):
        assert canonical(word.upper()) == canonical(word)


def test_ascii_text_does_not_load_the_confusables_data():
    code = (
        "import sys, injectscope.gate; from injectscope.gate.canonical import fold;"
        "fold('a\\\\x41 \\\\q'); sys.exit('confusable_homoglyphs' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
