"""Optional packages."""

from __future__ import annotations

import importlib.util

from injectscope.core.errors import MissingExtraError


def require(module: str, *, extra: str, purpose: str) -> None:
    """Raise an error that holds the install command unless `module` can be imported."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra. "
            f'In your injectscope checkout, run: pip install ".[{extra}]"'
        )
