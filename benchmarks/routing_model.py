"""Fetches a small chat model from Hugging Face and converts it for llama.cpp, once."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import deserialize

from benchmarks.processes import ROOT

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = ROOT / ".peers" / "models"


def ensure_model(layers=None):
    """The path of the GGUF file. Only the first call needs the network.

    With `layers`, the model keeps only its first ones. It then writes nonsense, but reads long prompts fast.
    """
    cut = f"-{layers}-layers" if layers else ""
    model = FOLDER / f"smollm2-135m-instruct{cut}-q8_0.gguf"
    if not model.exists():
        partial = model.with_suffix(".partial")
        convert(partial, layers)
        partial.rename(model)
    return model


def ensure_tokenizer():
    """The model's folder without its weights, which is all that a simulator reads."""
    folder = FOLDER / "tokenizer"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / name).exists():
            (folder / name).write_bytes(fetch(name))
    return folder


def fetch(filename):
    return Path(hf_hub_download(NAME, filename, cache_dir=FOLDER / "hub")).read_bytes()


def convert(path, layers):
    config = json.loads(fetch("config.json"))
    if layers:
        config["num_hidden_layers"] = layers
    writer = gguf.GGUFWriter(path, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer, config):
    writer.add_name(NAME)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(fetch("tokenizer.json"))
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template opens with it
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    for source, tensor in sorted(deserialize(fetch("model.safetensors"))):
        name = names.get_name(source, try_suffixes=[".weight"])
        if name is None:  # of a layer that was cut
            continue
        weights = from_bfloat16(tensor["data"]).reshape(tensor["shape"])
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = interleave_halves(weights, head_size)
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, q8_0), raw_dtype=q8_0)


def from_bfloat16(data):
    """NumPy has no bfloat16, but one is the upper half of a float32."""
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


def interleave_halves(weights, head_size):
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    rows = np.arange(len(weights)).reshape(-1, 2, head_size // 2)
    return weights[rows.transpose(0, 2, 1).ravel()]
