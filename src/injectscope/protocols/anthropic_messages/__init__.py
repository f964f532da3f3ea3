"""Anthropic's Messages."""

from injectscope.protocols.anthropic_messages import messages, replies, texts
from injectscope.protocols.api import ModelApi

MESSAGES = ModelApi(
    name="anthropic-messages",
    route="/messages",
    key_header="x-api-key",
    headers=(("anthropic-version", "2023-06-01"),),
    history_keys=("system", "thread"),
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
    streamed_reply=replies.StreamedMessage,
    reply_filter=replies.MessageFilter,
    reply_texts=texts.MessageTexts,
)
