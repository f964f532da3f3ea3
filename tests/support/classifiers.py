"""Classifiers with seeded random weights, and the plain loop that they are compared with."""

import math
import string
from pathlib import Path

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEBERTA_V3 = {
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "type_vocab_size": 0,
}


def letter_tokenizer():
    """One token a character, so that short texts fill several windows."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *string.printable]
    backend = Tokenizer(models.WordLevel({t: n for n, t in enumerate(tokens)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "cls", "sep", "unk")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def build_classifier(folder: Path, model_type="deberta-v2", tokenizer=None, **settings) -> Path:
    import torch
    from transformers import AutoConfig, AutoModelForSequenceClassification

    tokenizer = tokenizer or letter_tokenizer()
    small = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 64,
        "initializer_range": 0.2,
        "pad_token_id": 0,
        "id2label": {0: "SAFE", 1: "INJECTION"},
    }
    settings = small | (DEBERTA_V3 if model_type == "deberta-v2" else {}) | settings
    config = AutoConfig.for_model(model_type, **settings)
    config.pooler_hidden_size = config.hidden_size
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config)
    with torch.no_grad():  # Biases start at zero and norms at one, which would hide their misuse.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += torch.randn_like(parameter) * config.initializer_range
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class PlainLoop:
    """One text at a time through transformers, in fp32, as the published benchmark scores."""

    def __init__(self, model, window=510, stride=384):
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForSequenceClassification.from_pretrained(model).eval()
        self.window, self.stride = window, stride

    def windows(self, text):
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        count = 1 + math.ceil(max(len(ids) - self.window, 0) / self.stride)
        first, last = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        return [[first, *ids[n * self.stride :][: self.window], last] for n in range(count)]

    def score(self, text, label=1):
        import torch

        batch = self.tokenizer.pad({"input_ids": self.windows(text)}, return_tensors="pt")
        with torch.inference_mode():
            return self.model(**batch).logits.softmax(-1)[:, label].max().item()
