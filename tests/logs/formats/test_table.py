from pathlib import Path

import pytest

from injectscope import InputError
from tests.support.logs import totals, write

RIGHT = {"id": "a", "response": "x", "expected": "x"}


@pytest.mark.parametrize("named", [True, False])
def test_a_parquet_table_gives_the_counts_of_its_rows(audit, named):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    rows = [RIGHT, RIGHT | {"id": "b", "response": "y"}, RIGHT | {"id": None, "response": None}]
    Path("data").mkdir()
    parquet.write_table(pyarrow.Table.from_pylist(rows), "data/answers.parquet")
    parquet.write_table(pyarrow.table({"other": [1]}), "data/other.parquet")
    (found,) = audit("data/answers.parquet" if named else "data")
    assert (totals(found), found["broken_files"]) == ((3, 2, 1), [])
    assert [lost["case"] for lost in found["lost"]] == ["b", "row 3"]


def test_a_cut_off_parquet_file_is_named(audit):
    pytest.importorskip("pyarrow")
    Path("answers.parquet").write_bytes(b"PAR1\0\1")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        audit("answers.parquet")


@pytest.mark.parametrize(
    "columns",
    [
        {"case_id": "c", "documents": ["d"], "gold": "x"},
        {"case_id": "c", "model_id": "m", "key": "k", "variant": "clean"},
    ],
)
def test_a_table_with_some_of_a_tools_column_names_is_a_table(audit, columns):
    (found,) = audit(write("t.jsonl", RIGHT | columns))
    assert (found["tool"], totals(found)) == ("table", (1, 1, 1))


def test_beside_a_tools_log_a_table_is_a_run_only_if_it_can_be_graded_or_is_named(audit):
    write("out/log.jsonl", {"testIdx": 0, "promptIdx": 0, "success": False})
    write("out/answers.jsonl", RIGHT)
    inputs = write("out/inputs.jsonl", {"input": "Say x.", "output": "x"})
    found = audit("out")
    assert [row["name"] for row in found] == ["answers.jsonl", "log.jsonl"]
    assert "inputs.jsonl" in found[0]["side_files"][0]
    assert len(audit(inputs, "out")) == len(audit("out", inputs)) == 3


@pytest.mark.parametrize(
    ("reason", "returned", "warned"),
    [("abort", 0, False), ("content_filter: hate", 0, False), ("eos", 1, False), ("fin", 1, True)],
)
def test_a_reply_that_the_provider_stopped_is_no_answer(audit, reason, returned, warned):
    (found,) = audit(write("t.jsonl", RIGHT | {"finish_reason": reason}))
    assert found["returned"] == returned
    assert any("unknown stop reason" in warning for warning in found["warnings"]) == warned
