"""A cached property that makes no thread wait for another."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Before Python 3.12 the standard one has one lock for all instances, so that one large output
    would hold up every other conversation."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))
