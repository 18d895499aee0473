"""Tiny GGUF files, written as llama.cpp's converter would, each with its oracle."""

import copy

import gguf
import torch
from gguf import GGMLQuantizationType as Type

from support import byte_tokenizer, tiny_module

WIDE = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 96}


def wide_module(model_type="llama", **settings):
    """Its rows are whole blocks of 32."""
    return tiny_module(model_type, **(WIDE | settings))


def write_file(path, settings, tensors=None, architecture="llama", **options):
    """`tensors` holds an array and a type for each name. A setting of None is left out."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in settings.items():
        if value is not None:
            key = key.replace("ARCH", architecture)
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in (tensors or {}).items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def interleaved(weight, heads):
    """Row i of each head's first half, then row i of its second half."""
    size = len(weight) // heads
    order = []
    for head in range(heads):
        for row in range(head * size, head * size + size // 2):
            order += [row, row + size // 2]
    return weight[order]


def byte_vocabulary():
    ids = byte_tokenizer().get_vocab()
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": sorted(ids, key=ids.get),
    }


def write_model(path, module=None, kind="F32", settings=None, tensors=None, **options):
    """Write `module` with its matrices as `kind`, and return a copy that has the stored values.

    `settings` and `tensors` add to those of the file, and remove any that they give as None.
    """
    oracle = copy.deepcopy(module or wide_module())
    config = oracle.config
    architecture = config.model_type.replace("mistral", "llama")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config.num_hidden_layers)
    stored = {}
    for name, weight in oracle.named_parameters():
        stored_as = Type[kind] if weight.ndim == 2 else Type.F32
        data = gguf.quantize(weight.detach().numpy().copy(), stored_as)
        weight.data = torch.from_numpy(gguf.dequantize(data, stored_as).copy())
        if architecture == "llama" and "q_proj" in name:
            data = interleaved(data, config.num_attention_heads)
        if architecture == "llama" and "k_proj" in name:
            data = interleaved(data, config.num_key_value_heads)
        stored[names.get_name(name, try_suffixes=(".weight", ".bias"))] = (data, stored_as)
    for name, tensor in (tensors or {}).items():
        stored[name] = tensor
        if tensor is None:
            del stored[name]

    usual = {
        "ARCH.block_count": config.num_hidden_layers,
        "ARCH.context_length": config.max_position_embeddings,
        "ARCH.embedding_length": config.hidden_size,
        "ARCH.feed_forward_length": config.intermediate_size,
        "ARCH.attention.head_count": config.num_attention_heads,
        "ARCH.attention.head_count_kv": config.num_key_value_heads,
        "ARCH.attention.key_length": getattr(config, "head_dim", None),
        "ARCH.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "ARCH.rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }
    options.setdefault("architecture", architecture)
    write_file(path, usual | byte_vocabulary() | (settings or {}), stored, **options)
    return oracle
