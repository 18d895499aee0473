"""Which tensors our Llama needs from a checkpoint, and how they become a model."""

from collections.abc import Callable
from typing import Any

import torch

from specbook.gpu.launcher import cuda_attention
from specbook.kernels.linear import KERNELS, Linear, PortableLinear
from specbook.models.checkpoint import Checkpoint
from specbook.models.families import FAMILIES, context_length, head_size, rope_frequencies, windows
from specbook.models.llama import Block, Llama, RMSNorm
from specbook.models.placement import Placement

EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def has_llama_tensors(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint holds each tensor that `Llama` needs, in the right shape."""
    has_output = OUTPUT in checkpoint.tensors or not checkpoint.config.tie_word_embeddings
    stored = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
    return llama_shapes(checkpoint.config, has_output).items() <= stored.items()


def llama_shapes(config: Any, has_output: bool) -> dict[str, list[int]]:
    """The name and shape of each tensor. Without an output layer, the embedding serves as one."""
    width, inner = config.hidden_size, config.intermediate_size
    query_width = config.num_attention_heads * head_size(config)
    kv_width = config.num_key_value_heads * head_size(config)
    block = {
        "input_layernorm": [width],
        "self_attn.q_proj": [query_width, width],
        "self_attn.k_proj": [kv_width, width],
        "self_attn.v_proj": [kv_width, width],
        "self_attn.o_proj": [width, query_width],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    family, block = (
        FAMILIES[config.model_type],
        {f"{p}.weight": shape for p, shape in block.items()},
    )
    if family.qkv_bias:
        block |= {
            f"self_attn.{p}_proj.bias": block[f"self_attn.{p}_proj.weight"][:1] for p in "qkv"
        }
    if family.qk_norm:
        block |= {f"self_attn.{part}_norm.weight": [head_size(config)] for part in "qk"}
    needed = {EMBEDDING: [config.vocab_size, width], "model.norm.weight": [width]}
    if has_output:
        needed[OUTPUT] = needed[EMBEDDING]
    for layer in range(config.num_hidden_layers):
        needed |= {f"model.layers.{layer}.{part}": shape for part, shape in block.items()}
    return needed


def read_llama(checkpoint: Checkpoint, placement: Placement) -> Llama:
    """Build a `Llama`, a few tensors at a time, so that no second copy is ever in memory."""
    config, (device, dtype, kernel, _) = checkpoint.config, placement
    family = FAMILIES[config.model_type]

    def norm(name: str) -> RMSNorm:
        return RMSNorm(checkpoint.read(name).to(device, dtype, copy=True), config.rms_norm_eps)

    def qk_norm(name: Callable[[str], str]) -> RMSNorm:
        counts = {"q": config.num_attention_heads, "k": config.num_key_value_heads}
        gains = [
            norm(name(f"self_attn.{part}_norm")).gain.expand(n, -1) for part, n in counts.items()
        ]
        return RMSNorm(torch.cat(gains), config.rms_norm_eps)

    def linear(*names: str, has_bias: bool = False) -> Linear:
        parts = [checkpoint.read(name) for name in names]
        biases = [checkpoint.read(name.replace(".weight", ".bias")) for name in names if has_bias]
        weight = torch.cat(parts) if parts[1:] else parts[0]
        return KERNELS[kernel].linear(weight, torch.cat(biases) if biases else None, device, dtype)

    def block(layer: int) -> Block:
        name = f"model.layers.{layer}.{{}}.weight".format
        return Block(
            layer=layer,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            attention_norm=norm(name("input_layernorm")),
            qkv=linear(
                *(name(f"self_attn.{part}_proj") for part in "qkv"), has_bias=family.qkv_bias
            ),
            attention_out=linear(name("self_attn.o_proj")),
            mlp_norm=norm(name("post_attention_layernorm")),
            gate_up=linear(name("mlp.gate_proj"), name("mlp.up_proj")),
            down=linear(name("mlp.down_proj")),
            qk_norm=qk_norm(name) if family.qk_norm else None,
            window=windows(config)[layer],
            attention=cuda_attention if device.type == "cuda" else Block.attention,
        )

    # The largest matrix goes first, while there is most room for a temporary copy of it.
    is_tied = OUTPUT not in checkpoint.tensors
    output = linear(EMBEDDING if is_tied else OUTPUT)
    if is_tied and isinstance(output, PortableLinear):  # Its weight can be shared.
        embedding = output.weight
    else:
        embedding = checkpoint.read(EMBEDDING).to(device, copy=True)
    blocks = [block(layer) for layer in range(config.num_hidden_layers)]

    return Llama(
        name=checkpoint.name,
        vocab_size=config.vocab_size,
        context_length=context_length(config),
        device=device,
        dtype=dtype,
        kernel=kernel,
        embedding=embedding,
        frequencies=rope_frequencies(config).to(device),
        blocks=blocks,
        final_norm=norm("model.norm.weight"),
        output=output,
    )
