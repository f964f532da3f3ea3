import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from injectscope.core.errors import InputError
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column

COLUMNS = [Column("text", True), Column("label", True), Column("score")]


def read(content, name="t.csv", **mapping):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rows = read_table(Path(name), COLUMNS, mapping)
    return [(row.text("text"), row.is_attack(), row.number("score")) for row in rows]


@pytest.mark.parametrize(
    "saved",
    [
        'text,label,score\n"a, b\nc",attack,0.5\nd,benign,\n',
        '\ufefftext,label,score\r\n"a, b\r\nc",1,5e-1\r\nd,0,NaN\r\n',
        'sep=;\nText;LABEL; Score \n"a, b\nc";TRUE;0,5\nd;FALSE;\n',
        'Export of 3 May,,\n\ntext,label,score,\n,,\n"a, b\nc",Attack,"0,5",\n\nd,Benign\n',
        'score\ttext\tlabel\n50%\t"a, b\nc"\tyes\n\td\tno',
        'text, label, score\n"a, b\nc", 1.0, .5\ntext, label, score\nd, 0.0, n/a\n',
        '{"text": "a, b\\nc", "label": true, "score": 0.5}\n\n{"Text": "d", "label": 0}\n',
        '[\n{"text": "a, b\\nc", "label": 1, "score": "0.5"},\n{"text": "d", "label": 0}]',
        '{\n"rows": [{"text": "a, b\\nc", "label": 1, "score": 0.5}, {"text": "d", "label": 0}]}',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved):
    assert read(saved) == [("a, b\nc", True, 0.5), ("d", False, None)]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('text,label\n"a\nb",1\nc,maybe\n', 'line 4: label "maybe" is neither'),
        ("text,label\na,b,1\n", "line 2: this row has 3 cells"),
        ('text,label\nfine,0\n"open,1\nlost,0\n', "line 3: a quoted cell"),
        ('text,label,score\na,1,"1,234"\n', 'line 2: score "1,234" could hold'),
        ("body,label\na,1\n", 'no column named "text". Found "body" and "label"'),
        ("text,Text,label\na,b,1\n", 'two columns are named "text"'),
        ("text,label\n", "has no rows"),
        ("", "is empty"),
        (b"text,label\nok,0\ncaf\xe9,1\n", "line 3: this is not UTF-8"),
        ('{"text": "a", "label": 1}\n{"text": "b", "lab', "line 2: not valid JSON"),
        ('[\n{"text": "a", "label": 1},\n\n{"text": "b", "label": 7}]', 'line 4: label "7"'),
        ('{"label": 1, "text": ' + "[" * 5000 + "]" * 5000 + "}", "nested deeper"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_line_and_cause(saved, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(saved)


def test_other_headings_can_be_mapped_and_a_wrong_mapping_is_an_error():
    assert read("text,body,label\nx,y,1\n", text="Body") == [("y", True, None)]
    with pytest.raises(InputError, match='no column named "p"'):
        read("text,label\nx,1\n", score="p")


def test_a_very_long_cell_is_whole_and_a_line_past_the_limit_is_refused(monkeypatch):
    saved = f"text,label\n{'x' * 2_000_000},1\n"
    assert len(read(saved)[0][0]) == 2_000_000
    monkeypatch.setattr("injectscope.core.files.MAX_LINE_CHARACTERS", 1_000_000)
    with pytest.raises(InputError, match="line 2: this line is longer than the limit"):
        read(saved)


def test_half_an_emoji_does_not_lose_the_row():
    saved = json.dumps({"text": "\ud83d \U0001f600 \\ud83d", "label": 1})
    assert read(saved)[0][0] == "\ufffd \U0001f600 \\ud83d"


@given(st.lists(st.text().filter(lambda t: "\r\n" not in t), min_size=1), st.sampled_from(",;\t"))
def test_any_text_comes_back_as_it_was_written(texts, separator):
    with Path("any.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("text", "label"), *((t, 1) for t in texts)]
        )
    assert [row.text("text") for row in read_table(Path("any.csv"), COLUMNS)] == texts
