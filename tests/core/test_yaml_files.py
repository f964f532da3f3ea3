import re
from pathlib import Path
from typing import Literal

import pytest

from injectscope.core.errors import InputError
from injectscope.core.records import Record
from injectscope.core.yaml_files import read_yaml


class Rule(Record):
    action: Literal["allow", "deny"]
    note: str = ""
    share: float = 0


class Rules(Record):
    rules: tuple[Rule, ...]


def read(text):
    Path("f.yaml").write_text(text, newline="")
    return read_yaml(Path("f.yaml"), Rules)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "rules:\n- action: deny\n- acton: deny\n",
            'line 3: unknown key "acton". Did you mean "action"',
        ),
        (
            "rules:\n- note: x\n  action: dney\n",
            'line 3: action cannot be "dney". Did you mean "deny"',
        ),
        ("rules: []\nrules: []\n", 'line 2: "rules" is given twice'),
        ("rules:\n\t- x\n", "line 2: not valid YAML"),
        ("rules: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("# nothing\n", "is empty"),
        (BOMB, "expands past the limit"),
        ("&a [*a]", "expands past the limit"),
        ("[" * 5000, "nested deeper"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("word", ["no", "12:30", "007", "2027-01-15"])
def test_words_that_older_yaml_would_convert_stay_text(word):
    rule = read(f"\ufeffrules:\r\n- {{action: deny, share: 1e-3, note: {word} }}\r\n").rules[0]
    assert (rule.note, rule.share) == (word, 0.001)


def test_a_flat_list_past_the_limit_is_refused_for_its_length_before_it_is_built(monkeypatch):
    monkeypatch.setattr("injectscope.core.yaml_files._check_expansion", pytest.fail)
    Path("flat.yaml").write_text("- a\n" * 450_000)
    with pytest.raises(InputError, match=r"more than the limit of 200,000 values\. Split it"):
        read_yaml(Path("flat.yaml"), Record)
