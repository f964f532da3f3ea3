"""OpenAI's Chat Completions, as hosted providers and local servers speak it."""

from injectscope.protocols.api import ModelApi
from injectscope.protocols.chat_completions import messages, replies, texts

CHAT_COMPLETIONS = ModelApi(
    name="chat-completions",
    route="/chat/completions",
    history_keys=("functions",),
    body=messages.request_body,
    read=replies.read_completion,
    is_message=messages.is_message,
    add=messages.add,
    outputs=messages.outputs,
    streamed_reply=replies.StreamedCompletion,
    reply_filter=replies.CompletionFilter,
    reply_texts=texts.CompletionTexts,
    alternatives=replies.alternatives,
)
