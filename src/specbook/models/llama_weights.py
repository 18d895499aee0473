"""Which checkpoints our Llama computes exactly, and how their tensors become one."""

from typing import Any

import torch

from specbook.gpu.launcher import cuda_attention
from specbook.kernels.linear import KERNELS, Linear, PortableLinear
from specbook.models.checkpoint import Checkpoint
from specbook.models.llama import Block, Llama, RMSNorm
from specbook.models.placement import Placement

EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"

# Settings that change the arithmetic, each with the only value that `Llama` implements.
IMPLEMENTED: dict[str, object] = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "is_causal": True,
    "sliding_window": None,
    "attention_chunk_size": None,
    "quantization_config": None,
    "auto_map": None,
}


def is_plain_llama(config: Any) -> bool:
    """Whether `Llama` computes exactly what the `transformers` `config` describes."""
    if any(getattr(config, name, value) != value for name, value in IMPLEMENTED.items()):
        return False
    rope = config.rope_parameters
    return (
        rope.get("rope_type") == "default"
        and rope.get("partial_rotary_factor", 1) == 1
        and config.architectures in (None, ["LlamaForCausalLM"])
        and not getattr(config, "is_heterogeneous", False)
    )


def has_llama_tensors(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint holds each tensor that `Llama` needs, in the right shape."""
    has_output = OUTPUT in checkpoint.tensors or not checkpoint.config.tie_word_embeddings
    stored = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
    return llama_shapes(checkpoint.config, has_output).items() <= stored.items()


def llama_shapes(config: Any, has_output: bool) -> dict[str, list[int]]:
    """The name and shape of each tensor. Without an output layer, the embedding serves as one."""
    width, inner = config.hidden_size, config.intermediate_size
    query_width = config.num_attention_heads * config.head_dim
    kv_width = config.num_key_value_heads * config.head_dim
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
    needed = {EMBEDDING: [config.vocab_size, width], "model.norm.weight": [width]}
    if has_output:
        needed[OUTPUT] = needed[EMBEDDING]
    for layer in range(config.num_hidden_layers):
        needed |= {f"model.layers.{layer}.{part}.weight": shape for part, shape in block.items()}
    return needed


def read_llama(checkpoint: Checkpoint, placement: Placement) -> Llama:
    """Build a `Llama`, a few tensors at a time, so that no second copy is ever in memory."""
    config, (device, dtype, kernel, _) = checkpoint.config, placement

    def norm(name: str) -> RMSNorm:
        return RMSNorm(checkpoint.read(name).to(device, dtype, copy=True), config.rms_norm_eps)

    def linear(*names: str) -> Linear:
        parts = [checkpoint.read(name) for name in names]
        return KERNELS[kernel].linear(torch.cat(parts) if parts[1:] else parts[0], device, dtype)

    def block(layer: int) -> Block:
        name = f"model.layers.{layer}.{{}}.weight".format
        return Block(
            layer=layer,
            heads=config.num_attention_heads,
            kv_heads=config.num_key_value_heads,
            attention_norm=norm(name("input_layernorm")),
            qkv=linear(*(name(f"self_attn.{part}_proj") for part in "qkv")),
            attention_out=linear(name("self_attn.o_proj")),
            mlp_norm=norm(name("post_attention_layernorm")),
            gate_up=linear(name("mlp.gate_proj"), name("mlp.up_proj")),
            down=linear(name("mlp.down_proj")),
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

    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32) / config.head_dim
    return Llama(
        name=checkpoint.name,
        vocab_size=config.vocab_size,
        context_length=config.max_position_embeddings,
        device=device,
        dtype=dtype,
        kernel=kernel,
        embedding=embedding,
        frequencies=(1 / config.rope_parameters["rope_theta"] ** exponents).to(device),
        blocks=blocks,
        final_norm=norm("model.norm.weight"),
        output=output,
    )
