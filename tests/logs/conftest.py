import json

import pytest

from injectscope.audit import audit_logs


@pytest.fixture(autouse=True)
def _no_page(no_page):
    """These tests are about counts, and drawing each report would be most of their time."""


@pytest.fixture
def audit():
    return lambda *paths, **options: json.loads(audit_logs(paths, **options).to_json())["results"]
