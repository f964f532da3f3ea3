"""A format that an installed package offers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from injectscope.core.entry_points import load_offered
from injectscope.core.errors import InputError, describe
from injectscope.core.plugins import instance_of
from injectscope.traces.conversation import Conversation
from injectscope.traces.format import TraceFormat, TraceRecord
from injectscope.traces.formats.own import checked

GROUP = "injectscope.trace_formats"


class PluginTraceFormat(TraceFormat):
    """Its object has `owns(value)`, and `read(value)`, which gives conversations."""

    def __init__(self, name: str) -> None:
        self.name = name

    def owns(self, record: TraceRecord) -> bool:
        with self._naming_faults():
            return bool(self._plugin.owns(record.value))

    def read(self, record: TraceRecord) -> list[Conversation]:
        with self._naming_faults():
            found = list(self._plugin.read(record.value))
        if not all(isinstance(each, Conversation) for each in found):
            raise InputError(f'the trace format "{self.name}" must give Conversation objects.')
        return [checked(each).model_copy(update={"format": self.name}) for each in found]

    @cached_property
    def _plugin(self) -> Any:
        return instance_of(load_offered(GROUP, self.name), self.name)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f'the trace format "{self.name}" raised {describe(error)}') from error
