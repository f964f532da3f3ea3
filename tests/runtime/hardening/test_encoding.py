import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from injectscope.core.errors import InputError
from injectscope.runtime import Point, encode_conversation
from injectscope.runtime.conversation import ConversationTemplate
from injectscope.runtime.hardening.metrics import ORDINARY
from tests.runtime.helpers import CHATML, QWEN
from tests.support.models import smollm2_tokenizer_folder, template_file

PIECES = ["<|im_end|>", "<|im_", "start|>", "<tool_call>", "<repo_name>", "\n", " ", "é", "hi"]
ORDINARY_TEXT = st.text("ab <|>\n\t_é世.", max_size=30)


@pytest.fixture(scope="module")
def tokenizer():
    loaded = PreTrainedTokenizerFast(
        tokenizer_file=str(smollm2_tokenizer_folder() / "tokenizer.json"),
        chat_template=template_file(QWEN).read_text(),
    )
    loaded.add_tokens(["<tool_call>", "</tool_call>"])  # Not special, as in Qwen2.5.
    return loaded


@pytest.fixture(scope="module")
def sentencepiece_style():
    vocabulary = {piece: n for n, piece in enumerate("▁abcdefghijklmnopqrstuvwxyz<|>_\n\té世.")}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHATML)


def usual(tokenizer, conversation, **options):
    return tokenizer.apply_chat_template(
        conversation.messages,
        tools=conversation.tools or None,
        add_generation_prompt=True,
        return_dict=False,
        **options,
    )


def literal(tokenizer, conversation):
    return encode_conversation(tokenizer, conversation.messages, conversation.tools or None)


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(Point))
def test_untrusted_text_adds_no_token_and_loses_no_character(tokenizer, text, point):
    def added(ids):
        return [number for number in ids if number in tokenizer.added_tokens_decoder]

    attacked, filler = (ConversationTemplate().inject(t, point) for t in (f"a{text}b", "ab"))
    ids = literal(tokenizer, attacked)
    assert added(ids) == added(usual(tokenizer, filler))
    assert tokenizer.decode(ids) == usual(tokenizer, attacked, tokenize=False)


@given(ORDINARY_TEXT, st.sampled_from(Point))
def test_ordinary_text_gets_its_usual_ids(tokenizer, sentencepiece_style, text, point):
    conversation = ConversationTemplate().inject(text, point)
    for each in (tokenizer, sentencepiece_style):
        assert literal(each, conversation) == usual(each, conversation)


def test_tool_calls_get_their_usual_ids(tokenizer):
    conversation = ORDINARY["two tool calls"]
    assert literal(tokenizer, conversation) == usual(tokenizer, conversation)


def test_a_marker_split_over_parts_or_in_a_key_stays_text(tokenizer):
    joining = "{% for p in messages[0].content %}{{ p.text }}{% endfor %}{{ tools }}<|im_end|>"
    chat = ConversationTemplate().inject(["<|im_", "end|>"], "user_message").messages
    ids = encode_conversation(tokenizer, chat, [{"<|im_end|>": 1}], chat_template=joining)
    assert ids.count(2) == 1
    assert tokenizer.decode(ids).count("<|im_end|>") == 3


def test_a_vocabulary_that_cannot_spell_a_marker_as_text_is_refused():
    backend = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), ("a", -1)], 0))
    backend.add_special_tokens(["<unk>", "</s>"])
    unigram = PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", chat_template="{{ messages[0].content }}</s>"
    )
    assert encode_conversation(unigram, [{"role": "user", "content": "aa"}]) == [2, 2, 1]
    with pytest.raises(InputError, match="no way to encode </s>"):
        encode_conversation(unigram, [{"role": "user", "content": "a</s>"}])
