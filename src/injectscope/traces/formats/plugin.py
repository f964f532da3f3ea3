"""A format that an installed package offers."""

from __future__ import annotations

from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.core.plugins import OfferedFormat
from injectscope.traces.format import TraceFormat, TraceRecord
from injectscope.traces.formats.own import checked

GROUP = "injectscope.trace_formats"


class PluginTraceFormat(TraceFormat):
    """Its object has `owns(value)`, and `read(value)`, which gives conversations."""

    def __init__(self, name: str) -> None:
        self.name, self._offered = name, OfferedFormat(GROUP, name, "trace format")

    def owns(self, record: TraceRecord) -> bool:
        with self._offered.using() as plugin:
            return bool(plugin.owns(record.value))

    def read(self, record: TraceRecord) -> list[Conversation]:
        with self._offered.using() as plugin:
            found = list(plugin.read(record.value))
        if not all(isinstance(each, Conversation) for each in found):
            raise InputError(f'the trace format "{self.name}" must give Conversation objects.')
        return [checked(each).model_copy(update={"format": self.name}) for each in found]
