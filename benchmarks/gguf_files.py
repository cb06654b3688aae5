"""Writes Hugging Face decoders as GGUF files, in the layout that llama.cpp expects."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.torch
from numpy.typing import NDArray

Config = dict[str, Any]
Tensors = Iterable[tuple[str, NDArray[np.float32]]]
# From a matrix's name and values to what the file stores, and as which type.
Encoder = Callable[[str, NDArray[np.float32]], tuple[NDArray[Any], Any]]

NORMAL_TOKEN, CONTROL_TOKEN = 1, 3


def encode_as(kind: str) -> Encoder:
    quantization = gguf.GGMLQuantizationType[kind.upper()]
    return lambda _, matrix: (gguf.quantize(matrix, quantization), quantization)


def read_folder(folder: Path) -> tuple[Config, Tensors]:
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    return json.loads((folder / "config.json").read_text()), ((name, x.float().numpy()) for name, x in tensors.items())


def add_sizes(writer: Any, config: Config) -> None:
    if config["model_type"] == "gpt2":
        sizes = config["n_layer"], config["n_positions"], config["n_embd"], 4 * config["n_embd"], config["n_head"]
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    else:
        keys = "num_hidden_layers max_position_embeddings hidden_size intermediate_size num_attention_heads"
        sizes = tuple(config[key] for key in keys.split())
        head_size = config.get("head_dim") or sizes[2] // sizes[4]
        for add in writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count:
            add(head_size)
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_block_count(sizes[0])
    writer.add_context_length(sizes[1])
    writer.add_embedding_length(sizes[2])
    writer.add_feed_forward_length(sizes[3])
    writer.add_head_count(sizes[4])


def add_vocabulary(writer: Any, config: Config, tokenizer_file: Path) -> None:
    tokenizer = json.loads(tokenizer_file.read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if config["model_type"] == "gpt2" else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([CONTROL_TOKEN if token in special else NORMAL_TOKEN for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def start_file(path: Path, config: Config, tensors: Tensors, encode: Encoder, most_per_part: int = 0) -> Any:
    """Returns the writer, to which more may be added before `finish_file`."""
    family = config["model_type"].replace("mistral", "llama")
    writer = gguf.GGUFWriter(path, family, split_max_tensors=most_per_part)
    add_sizes(writer, config)
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[family.upper()], config.get("n_layer") or config["num_hidden_layers"]
    )
    for source, values in tensors:
        if source.endswith(".attn.bias"):  # GPT-2's causal mask.
            continue
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if family == "gpt2" and name.startswith("blk."):
            values = values.T
        if family == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            heads = config["num_attention_heads" if "attn_q" in name else "num_key_value_heads"]
            values = values.reshape(heads, 2, len(values) // heads // 2, -1).swapaxes(1, 2).reshape(values.shape)
        values = np.ascontiguousarray(values)
        stored, kind = encode(name, values) if values.ndim == 2 and name != "position_embd.weight" else (values, None)
        writer.add_tensor(name, stored, raw_dtype=kind)
    return writer


def finish_file(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(folder: Path, path: Path, encode: Encoder) -> Path:
    config, tensors = read_folder(folder)
    writer = start_file(path, config, tensors, encode)
    if (folder / "tokenizer.json").exists():
        add_vocabulary(writer, config, folder / "tokenizer.json")
    finish_file(writer)
    return path
