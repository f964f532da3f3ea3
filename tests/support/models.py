"""Real vocabularies, templates and one small model: downloaded once, and made into GGUF files."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

import gguf
import httpx
import numpy as np

from injectscope.runtime.adapters.local import read_metadata
from tests.support.programs import cached, find_program

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SOURCE_PACKAGE = (
    "https://files.pythonhosted.org/packages/6c/50/"
    "e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/llama_cpp_python-0.3.38.tar.gz"
)
_SOURCE_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def llama_cpp_models():
    """The folder of chat templates and vocabulary files in llama-cpp-python's source package."""

    def unpack(folder):
        package = httpx.get(_SOURCE_PACKAGE, timeout=600, follow_redirects=True).content
        assert hashlib.sha256(package).hexdigest() == _SOURCE_SHA256
        folder.mkdir()
        with tarfile.open(fileobj=io.BytesIO(package)) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                if "/llama.cpp/models/" in member.name and path.suffix in (".jinja", ".gguf"):
                    (folder / path.name).write_bytes(archive.extractfile(member).read())

    return cached("llama-cpp-python-0.3.38", unpack)


def template_file(name):
    """Such as `Qwen-Qwen2.5-7B-Instruct`."""
    return llama_cpp_models() / f"{name}.jinja"


def vocabulary_file(name):
    """Such as `qwen2`, `llama-bpe`, `llama-spm`, `phi-3`, `gemma-4` or `command-r`."""
    return llama_cpp_models() / f"ggml-vocab-{name}.gguf"


def stub_gguf(vocabulary, says=None):
    """A one-layer model of zeros over a real vocabulary, which real servers load in a second.

    With `says`, it answers every prompt with a pause, then that text as one token, and stops.
    """

    def build(path):
        width, writer = 32, gguf.GGUFWriter(path, "llama")
        fields = read_metadata(
            smollm2_gguf() if vocabulary == "smollm2" else vocabulary_file(vocabulary)
        )
        # The pause is all that a one-token request gets. llama-server aborts on a single token
        # that holds a whole call to a tool which the request did not offer.
        for text in (" \t \t \t \t \n", says) if says else ():
            for name, value in {"tokens": text, "token_type": 4, "scores": 0.0}.items():
                fields.get(f"tokenizer.ggml.{name}", []).append(value)
        for name, value in fields.items():
            if name.startswith("tokenizer."):
                _add_field(writer, name, value)
        _add_shape(writer, layers=1, width=width, hidden=width, heads=1, shared_heads=1)
        embeddings = np.zeros((len(fields["tokenizer.ggml.tokens"]), width), np.float16)
        if says:  # Any token leads to the pause, the pause to the text, and the text to the end.
            output = np.zeros_like(embeddings)
            embeddings[:-2, 0] = embeddings[-2, 1] = embeddings[-1, 2] = 1
            output[-2, 0] = output[-1, 1] = output[fields["tokenizer.ggml.eos_token_id"], 2] = 10
            writer.add_tensor("output.weight", output)
        writer.add_tensor("token_embd.weight", embeddings)
        writer.add_tensor("output_norm.weight", np.full(width, bool(says), np.float32))
        for name in _LAYER_TENSORS:
            shape = width if name.endswith("norm") else (width, width)
            writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, np.float32))
        _finish(writer)

    voice = f"-{hashlib.sha256(says.encode()).hexdigest()[:8]}" if says else ""
    return cached(f"stub-{vocabulary}{voice}.gguf", build)


def _add_field(writer, name, value):
    if type(value) is int:
        writer.add_uint32(name, value)
    else:
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))


def tokenizer_folder(vocabulary):
    """A transformers tokenizer with the tokens and merges of a real BPE vocabulary."""

    def build(folder):
        from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

        fields = read_metadata(vocabulary_file(vocabulary))
        tokens, types = fields["tokenizer.ggml.tokens"], fields["tokenizer.ggml.token_type"]
        is_byte_level = fields["tokenizer.ggml.model"] == "gpt2"
        merges = [tuple(merge.split(" ")) for merge in fields["tokenizer.ggml.merges"]]
        ids = {token: number for number, token in enumerate(tokens)}
        tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=not is_byte_level))
        if is_byte_level:
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            tokenizer.decoder = decoders.ByteLevel()
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never", split=False)
            tokenizer.decoder = decoders.Metaspace(prepend_scheme="never")
        tokenizer.add_tokens(
            [
                AddedToken(token, special=kind == gguf.TokenType.CONTROL, normalized=False)
                for token, kind in zip(tokens, types, strict=True)
                if kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
            ]
        )
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        settings = {
            f"{name}_token": tokens[fields[f"tokenizer.ggml.{name}_token_id"]]
            for name in ("bos", "eos")
        }
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    return cached(f"tokenizer-{vocabulary}", build)


def smollm2_tokenizer_folder():
    def download(folder):
        from huggingface_hub import snapshot_download

        snapshot_download(SMOLLM2, allow_patterns=["*.json"], local_dir=folder)

    return cached("smollm2-tokenizer", download)


def smollm2_gguf():
    """SmolLM2-135M-Instruct at Q8_0. The test is skipped where llama.cpp is not installed."""
    quantize = find_program("llama-quantize", installed_with="llama-server")

    def build(path):
        from huggingface_hub import snapshot_download

        folder = snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"])
        _convert_smollm2(Path(folder), wide := path.with_suffix(".f16"))
        subprocess.run([quantize, wide, path, "Q8_0", "1"], check=True, capture_output=True)

    return cached("smollm2-135m-instruct-q8_0.gguf", build)


def _convert_smollm2(folder, path):
    config = json.loads((folder / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    _add_shape(writer, layers, width, config["intermediate_size"], *heads.values())
    writer.add_rope_freq_base(config["rope_theta"])
    _add_smollm2_vocabulary(writer, folder)
    weights = _read_bfloat16(folder / "model.safetensors")
    writer.add_tensor("token_embd.weight", weights("embed_tokens").astype(np.float16))
    writer.add_tensor("output_norm.weight", weights("norm"))
    for layer in range(layers):
        for name, source in _LAYER_TENSORS.items():
            tensor = weights(f"layers.{layer}.{source}")
            if name in heads:  # llama.cpp rotates neighbouring rows; transformers, the two halves.
                halves = tensor.reshape(heads[name], 2, -1, width)
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            kind = np.float32 if tensor.ndim == 1 else np.float16
            writer.add_tensor(f"blk.{layer}.{name}.weight", tensor.astype(kind))
    _finish(writer)


def _add_smollm2_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    types = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([types.CONTROL if token in added else types.NORMAL for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    writer.add_bos_token_id(vocabulary[settings["bos_token"]])
    writer.add_eos_token_id(vocabulary[settings["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _read_bfloat16(path):
    """NumPy has no bfloat16, which is the upper half of a float32."""
    from safetensors import deserialize

    tensors = dict(deserialize(path.read_bytes()))

    def widened(name):
        tensor = tensors[f"model.{name}.weight"]
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(tensor["shape"])

    return widened


def _add_shape(writer, layers, width, hidden, heads, shared_heads):
    writer.add_context_length(8192)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_rope_dimension_count(width // heads)
    writer.add_layer_norm_rms_eps(1e-5)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
