import pytest

from injectscope.runtime.adapters.local import TemplateAdapter


@pytest.fixture(scope="session")
def with_template():
    """A bare-template adapter for any source. All share one sandbox process."""
    with TemplateAdapter(None) as adapter:
        yield adapter.with_template
