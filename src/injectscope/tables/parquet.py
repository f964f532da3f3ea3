"""Parquet, the usual form of public data sets."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError, describe, require
from injectscope.core.limits import MAX_DOCUMENT_BYTES, MAX_LINE_CHARACTERS
from injectscope.core.loose_json import as_list, dig
from injectscope.tables.rows import LABELS, Layout, Row

_ROWS_A_BATCH = 1024
_USUAL_FIRST_CLASS = re.compile(r"(?i)(label|class)[\W_]?0$|neg(ative)?$|normal$|no[tn]?[\W_]")


def is_parquet(path: Path) -> bool:
    """By its name, or by the marks at both of its ends."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(4) == b"PAR1" and file.seek(-4, 2) and file.read() == b"PAR1":
            return True
    return path.suffix.lower() == ".parquet"


def read_parquet(path: Path, layout: Layout) -> Iterator[Row]:
    require("pyarrow", extra="parquet", purpose=f"Reading {path.name}")
    import pyarrow
    import pyarrow.parquet

    try:
        # Opened here, since pyarrow would take a name such as s3:/x for an address.
        with path.open("rb") as file:
            yield from _rows(pyarrow.parquet.ParquetFile(file, buffer_size=65536), path, layout)
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or describe(error).rstrip(".")
        advice = "" if isinstance(error, FileNotFoundError) else " Download or export it again."
        raise InputError(f"cannot be read as Parquet: {cause}.{advice}", path) from None


def _rows(table: Any, path: Path, layout: Layout) -> Iterator[Row]:
    names = table.schema_arrow.names
    found = layout.locate(names)
    if lacking := layout.lacking(found):
        raise InputError(layout.explain_lack(lacking, names), path)
    if repeated := [name for name, positions in found.items() if len(positions) > 1]:
        raise InputError(f'two columns are named "{repeated[0]}". Rename one.', path)
    if not found:
        raise InputError("has no known column.", path)
    headings = {name: names[positions[0]] for name, positions in found.items()}
    classes = _class_names(table, headings.get("label", ""))
    batches = table.iter_batches(_batch_size(table), columns=list(set(headings.values())))
    for number, item in enumerate((item for batch in batches for item in batch.to_pylist()), 1):
        cells = {name: _as_json(item[heading]) for name, heading in headings.items()}
        if type(label := cells.get("label")) is int and 0 <= label < len(classes):
            cells["label"] = classes[label]
        row = Row(path, number, cells, unit="row")
        if any(isinstance(c, str) and len(c) > MAX_LINE_CHARACTERS for c in cells.values()):
            limit = f"{MAX_LINE_CHARACTERS:,} characters"
            raise row.error(f"a cell is longer than the limit of {limit}.")
        if any(cell not in (None, "") for cell in cells.values()):
            yield row


def _batch_size(table: Any) -> int:
    """A value that is stored once can fill every row, so large row groups get small batches."""
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    largest = max((group.total_byte_size for group in groups), default=0)
    return int(min(max(MAX_DOCUMENT_BYTES // max(largest, 1), 1), _ROWS_A_BATCH))


def _class_names(table: Any, heading: str) -> Sequence[str]:
    """Hugging Face stores a label as an index into its names, and 0 may be the attack."""
    stored = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = [str(name) for name in as_list(dig(stored, "info", "features", heading, "names"))]
    meanings = [LABELS.get(name.casefold()) for name in names]
    contradicted = any(meaning is (index == 0) for index, meaning in enumerate(meanings))
    is_a_guess = names and set(meanings) == {None} and not _USUAL_FIRST_CLASS.match(names[0])
    return names if contradicted or is_a_guess or None not in meanings else ()


def _as_json(value: Any) -> Any:
    """The cell as a JSON file would hold it. A struct has every key, null where one was absent."""
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, bytes):
        return value.decode()
    return value if value is None or isinstance(value, str | int | float) else str(value)
