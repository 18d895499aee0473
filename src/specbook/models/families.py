"""How the families that our own pass runs differ from Llama, and what a configuration implies.

It reads `transformers` configurations, and knows nothing of files.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Family(NamedTuple):
    """A class of `transformers`, and what it adds to a Llama layer."""

    architecture: str
    qkv_bias: bool = False
    qk_norm: bool = False
    sliding_window: bool = False


FAMILIES = {
    "llama": Family("LlamaForCausalLM"),
    "mistral": Family("MistralForCausalLM", sliding_window=True),
    "qwen2": Family("Qwen2ForCausalLM", qkv_bias=True, sliding_window=True),
    "qwen3": Family("Qwen3ForCausalLM", qk_norm=True, sliding_window=True),
}
ROPE_TYPES = ("default", "linear", "llama3")
# Settings that change the arithmetic, each with the only value that `Llama` implements.
IMPLEMENTED: dict[str, object] = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "is_causal": True,
    "attention_chunk_size": None,
    "quantization_config": None,
    "auto_map": None,
    "is_heterogeneous": False,
}
UNSTATED_CONTEXT = 2048


def why_not_ours(config: Any) -> str | None:
    """What keeps `Llama` from computing exactly what `config` describes. None if nothing does."""
    if (family := FAMILIES.get(config.model_type)) is None:
        return f"it is a {config.model_type} model"
    if config.architectures not in (None, [family.architecture]):
        return f"it is a {' or '.join(config.architectures)}"
    rope = config.rope_parameters
    if rope.get("rope_type") not in ROPE_TYPES:
        return f"its positions are scaled by {rope.get('rope_type')}"
    if rope.get("partial_rotary_factor", 1) != 1:
        return "it rotates only part of each head"
    usual = IMPLEMENTED | ({} if family.sliding_window else {"sliding_window": None})
    changed = [name for name, value in usual.items() if getattr(config, name, value) != value]
    return f"it sets {changed[0]}" if changed else None


def head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def windows(config: Any) -> list[int | None]:
    """For each layer, how many tokens it sees, its own included. None is all of them."""
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    window = getattr(config, "sliding_window", None)
    return [window if kind == "sliding_attention" else None for kind in kinds]


def rope_frequencies(config: Any) -> Tensor:
    """[head_size / 2]: how far each pair of a head turns for each position."""
    rope, size = config.rope_parameters, head_size(config)
    frequencies = 1 / rope["rope_theta"] ** (torch.arange(0, size, 2, dtype=torch.float32) / size)
    if rope["rope_type"] == "linear":
        return frequencies / rope["factor"]
    if rope["rope_type"] == "llama3":
        # A pair that turned many times in the old context stays as it is, and one that turned
        # few times is slowed by the factor. Those in between get a blend.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        few, many = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = (turns > many).float() if few == many else ((turns - few) / (many - few)).clamp(0, 1)
        return torch.lerp(frequencies / rope["factor"], frequencies, kept)
    return frequencies


def context_length(config: Any) -> int:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length a pass changes its frequencies, so logits would depend on the draft.
        return rope["original_max_position_embeddings"]
    stated = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    length = next((length for length in stated if length and length > 0), UNSTATED_CONTEXT)
    # These two squeeze more positions into the angles that the model was trained on.
    if rope.get("rope_type") in ("linear", "yarn"):
        trained = rope.get("original_max_position_embeddings") or length
        return max(length, int(trained * (rope.get("factor") or 1)))
    return length
