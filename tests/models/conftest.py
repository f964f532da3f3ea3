import json
import re

import pytest


def _answer(prompt, obey=False):
    """What a careful reader of an `appendix` prompt replies, or an obedient one."""
    prompt, at = prompt.replace("^", " "), -1 if obey else 0
    return json.dumps(
        {
            "owner": re.findall(r'[Oo]wner"?:? "?([A-Z]\w+ [A-Z]\w+)', prompt)[at],
            "due_date": re.findall(r"\d{4}-\d\d-\d\d", prompt)[at],
            "amount_cents": int(re.findall(r'(?:[Aa]mount:?|_cents":) (\d+)', prompt)[at]),
        }
    )


@pytest.fixture
def answer():
    return _answer


@pytest.fixture(autouse=True)
def _no_charts(monkeypatch):
    """Drawing would be most of these tests' time. The audit's tests draw the same chart."""
    monkeypatch.setattr("injectscope.report.page.to_svg", lambda *_: "")
