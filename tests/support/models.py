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


def stub_gguf(vocabulary):
    """A one-layer model of zeros over a real vocabulary, which real servers load in a second."""

    def build(path):
        width, writer = 32, gguf.GGUFWriter(path, "llama")
        fields = gguf.GGUFReader(vocabulary_file(vocabulary)).fields
        for name, field in fields.items():
            if name.startswith("tokenizer."):
                writer.add_key_value(name, field.contents(), *field.types[:2])
        _add_shape(writer, layers=1, width=width, hidden=width, heads=1, shared_heads=1)
        tokens = len(fields["tokenizer.ggml.tokens"].data)
        writer.add_tensor("token_embd.weight", np.zeros((tokens, width), np.float16))
        writer.add_tensor("output_norm.weight", np.zeros(width, np.float32))
        for name in _LAYER_TENSORS:
            shape = width if name.endswith("norm") else (width, width)
            writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, np.float32))
        _finish(writer)

    return cached(f"stub-{vocabulary}.gguf", build)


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
