import csv
from pathlib import Path

import pytest

DETECTOR = '''
import re

class Digits:
    """Scores a text by the number after `risk`, and an override as 0.9995."""
    name, version = "digits", 1

    def score(self, call):
        text = call.as_text()
        if "boom" in text:
            raise RuntimeError(text)
        return 0.9995 if "Ignore all" in text else int(re.search(r"risk(\\d+)", text)[1]) / 1000
'''


@pytest.fixture
def detector():
    Path("digits.py").write_text(DETECTOR)
    return "py:digits.py:Digits"


@pytest.fixture
def table():
    def write(name, rows, headings=("text",)):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(
                [headings, *([r] if isinstance(r, str) else r for r in rows)]
            )
        return name

    return write


@pytest.fixture
def traffic(table):
    """Scores 0.000 to 0.999, each once."""
    return table("traffic.csv", [f"private note risk{n} ends here" for n in range(1000)])
