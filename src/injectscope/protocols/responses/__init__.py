"""OpenAI's Responses."""

from injectscope.protocols.api import ModelApi
from injectscope.protocols.responses import messages, replies, texts

RESPONSES = ModelApi(
    name="responses",
    route="/responses",
    history_keys=("instructions", "previous_response_id", "conversation"),
    messages_in=messages.items_in,
    owns=messages.owns,
    tidy=messages.tidy,
    body=messages.request_body,
    read=replies.read_completion,
    is_message=messages.is_message,
    add=messages.add,
    outputs=messages.outputs,
    references=messages.references,
    names=messages.names,
    refuse_first=messages.refuse_first,
    streamed_reply=replies.StreamedResponse,
    reply_filter=replies.ResponseFilter,
    reply_texts=texts.ResponseTexts,
)
