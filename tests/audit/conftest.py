import json

import pytest


@pytest.fixture
def table(tmp_path):
    """Write rows as JSON Lines."""

    def write(rows, name="rows.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write
