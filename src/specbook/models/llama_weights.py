"""Which tensors our Llama needs from a checkpoint, and how they become a model."""

from typing import Any

import torch

from specbook.backends.backend import BACKENDS
from specbook.backends.block import Block, FrozenLinear, PortableLinear, RMSNorm
from specbook.backends.quantised import Q8_0, Format, QuantisedWeight, rounded
from specbook.models.checkpoint import Checkpoint
from specbook.models.families import FAMILIES, context_length, head_size, windows
from specbook.models.llama import Llama
from specbook.models.placement import Placement

EMBEDDING = "model.embed_tokens.weight"
OUTPUT = "lm_head.weight"


def llama_shapes(config: Any, has_output: bool) -> dict[str, list[int]]:
    """The name and shape of each tensor. Without an output layer, the embedding serves as one."""
    width = config.hidden_size
    inner = config.intermediate_size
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
    block = {f"{part}.weight": shape for part, shape in block.items()}
    family = FAMILIES[config.model_type]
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
    config = checkpoint.config
    family = FAMILIES[config.model_type]
    backend = BACKENDS[placement.kernel]
    device = placement.device
    dtype = placement.dtype
    rounding = placement.rounding
    # An error in the embedding or the output layer costs most, so those keep 8 bits.
    outer_rounding = Q8_0 if rounding else None

    def norm(name: str) -> RMSNorm:
        gain = checkpoint.read(f"{name}.weight").to(device, dtype, copy=True)
        return RMSNorm(gain, config.rms_norm_eps)

    def qk_norm(attention: str) -> RMSNorm:
        query_gains = norm(f"{attention}.q_norm").gain.expand(config.num_attention_heads, -1)
        key_gains = norm(f"{attention}.k_norm").gain.expand(config.num_key_value_heads, -1)
        return RMSNorm(torch.cat([query_gains, key_gains]), config.rms_norm_eps)

    def linear(*names: str, has_bias: bool = False, to: Format | None = rounding) -> FrozenLinear:
        """One product with these matrices, stacked."""
        weights = [rounded(checkpoint.read(f"{name}.weight"), to) for name in names]
        bias = None
        if has_bias:
            bias = torch.cat([checkpoint.read(f"{name}.bias") for name in names])
        return backend.linear(weights, bias, device, dtype)

    def block(layer: int) -> Block:
        name = f"model.layers.{layer}"
        qkv_names = [f"{name}.self_attn.{part}_proj" for part in "qkv"]
        return Block(
            layer=layer,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            attention_norm=norm(f"{name}.input_layernorm"),
            qkv=linear(*qkv_names, has_bias=family.qkv_bias),
            attention_out=linear(f"{name}.self_attn.o_proj"),
            mlp_norm=norm(f"{name}.post_attention_layernorm"),
            gate_up=linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj"),
            down=linear(f"{name}.mlp.down_proj"),
            qk_norm=qk_norm(f"{name}.self_attn") if family.qk_norm else None,
            window=windows(config)[layer],
        )

    def embedding_and_output() -> tuple[FrozenLinear, FrozenLinear]:
        table = rounded(checkpoint.read(EMBEDDING), outer_rounding)
        is_tied = OUTPUT not in checkpoint.tensors
        if isinstance(table, QuantisedWeight) or placement.kernel == "portable":
            embedding = backend.linear([table], None, device, dtype)
            if is_tied:
                return embedding, embedding
        else:  # A row is quicker to find in a plain copy than in a packed one.
            embedding = PortableLinear(table.to(device, copy=True))
        del table
        return embedding, linear("model.embed_tokens" if is_tied else "lm_head", to=outer_rounding)

    # The largest matrices go first, while there is most room for a temporary copy.
    embedding, output = embedding_and_output()
    blocks = [block(layer) for layer in range(config.num_hidden_layers)]

    return Llama(
        name=checkpoint.name,
        vocab_size=config.vocab_size,
        context_length=context_length(config),
        device=device,
        dtype=dtype,
        kernel=placement.kernel,
        embedding=embedding,
        frequencies=checkpoint.frequencies.to(device),
        blocks=blocks,
        final_norm=norm("model.norm"),
        output=output,
    )
