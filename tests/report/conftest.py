from pathlib import Path

import pytest

from tests.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Open a report. It must raise no error, and request nothing but itself."""
    problems, pages = [], []

    def open_page(path, **options):
        page, url = browser.new_page(**options), Path(path).resolve().as_uri()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
