"""A stream of Responses: each item comes whole when it is done, and again in the last event."""

from __future__ import annotations

from injectscope.proxy.bodies import ServerEvent, json_object
from injectscope.proxy.protocols.base import Json, StreamedReply, object_in, objects_in
from injectscope.proxy.protocols.chat_completions import DONE

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class StreamedResponse(StreamedReply):
    def __init__(self) -> None:
        self._response: Json = {}
        self._items: list[Json] = []

    def add(self, event: ServerEvent) -> None:
        if event.data.startswith(DONE):
            return
        value = json_object(event.data)
        kind = value.get("type")
        if kind == "response.output_item.done":
            self._items.append(object_in(value, "item"))
        elif kind in LAST_EVENTS:
            self._response = object_in(value, "response")
            self.ended, self.failed = True, kind == "response.failed"
        elif kind == "error" or value.get("error"):
            self.ended = self.failed = True

    def body(self) -> Json:
        """Some servers leave the items out of the last event."""
        return self._response | {"output": objects_in(self._response, "output") or self._items}
