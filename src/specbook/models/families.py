"""How the families that our own pass runs differ from Llama, and what a configuration implies.

It reads `transformers` configurations, and knows nothing of files.
"""

import math
from types import SimpleNamespace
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
LIMIT_NAMES = ("max_position_embeddings", "max_seq_len", "max_target_positions")
"""What the families call the length of their context."""
NO_LIMIT = 2**31 - 1
"""The context of a model that has no positions to run out of, such as Mamba or BLOOM."""


def why_not_ours(config: Any, rope_types: tuple[str, ...] = ROPE_TYPES) -> str | None:
    """What keeps `Llama` from computing exactly what `config` describes. None if nothing does."""
    family = FAMILIES.get(config.model_type)
    if family is None:
        return f"it is a {config.model_type} model"
    if config.architectures not in (None, [family.architecture]):
        return f"it is a {' or '.join(config.architectures)}"
    rope = config.rope_parameters
    if rope.get("rope_type") not in rope_types:
        return f"its positions are scaled by {rope.get('rope_type')}"
    if rope.get("partial_rotary_factor", 1) != 1:
        return "it rotates only part of each head"
    for name, implemented in IMPLEMENTED.items():
        if getattr(config, name, implemented) != implemented:
            return f"it sets {name}"
    if not family.sliding_window and getattr(config, "sliding_window", None) is not None:
        return "it sets sliding_window"
    return None


def head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def windows(config: Any) -> list[int | None]:
    """For each layer, how many tokens it sees, its own included. None is all of them."""
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    window = getattr(config, "sliding_window", None)
    return [window if kind == "sliding_attention" else None for kind in kinds]


def rope_frequencies(config: Any) -> Tensor:
    """[head_size / 2]: how far each pair of a head turns for each position."""
    rope = config.rope_parameters
    size = head_size(config)
    exponents = torch.arange(0, size, 2, dtype=torch.float32) / size
    frequencies = 1 / rope["rope_theta"] ** exponents
    if rope["rope_type"] == "linear":
        return frequencies / rope["factor"]
    if rope["rope_type"] == "llama3":
        # A pair that turned many times in the old context stays as it is, and one that turned
        # few times is slowed by the factor. Those in between get a blend.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        few = rope["low_freq_factor"]
        many = rope["high_freq_factor"]
        if few == many:
            kept = (turns > many).float()
        else:
            share = (turns - few) / (many - few)
            kept = share.clamp(0, 1)
        return torch.lerp(frequencies / rope["factor"], frequencies, kept)
    return frequencies


def rotary(rope: dict[str, Any], size: int) -> tuple[Tensor, float]:
    """The frequencies [size / 2] for these `rope_parameters`, and a factor for queries and keys.

    Only YaRN has a factor other than 1.
    """
    if rope["rope_type"] != "yarn":
        return rope_frequencies(SimpleNamespace(rope_parameters=rope, head_dim=size)), 1.0
    from transformers import ROPE_INIT_FUNCTIONS, LlamaConfig  # Late, because it takes seconds.

    longest = int(rope["factor"] * rope["original_max_position_embeddings"])
    config = LlamaConfig(rope_parameters=dict(rope), head_dim=size, max_position_embeddings=longest)
    return ROPE_INIT_FUNCTIONS["yarn"](config)


def context_length(config: Any) -> int:
    """The longest text that we can run exactly."""
    length = full_context_length(config)
    # Past a certain length, these two choose their frequencies by the last position of a pass.
    # A token's logits would then depend on how many guesses follow it.
    for rope in _ropes(config):
        if rope.get("rope_type") == "longrope":
            length = min(length, rope["original_max_position_embeddings"])
        if rope.get("rope_type") == "dynamic":
            length = min(length, _stated_length(config))
    return length


def full_context_length(config: Any) -> int:
    """The longest text that the model was made for."""
    stated = _stated_length(config)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("linear", "yarn", "dynamic"):
        return stated
    # These squeeze more positions into the angles that the model was trained on. If the length of
    # that training is given apart, the stated length may have the factor in it already.
    original = getattr(config, "original_max_position_embeddings", None)
    trained = original or rope.get("original_max_position_embeddings") or stated
    factor = rope.get("factor") or 1
    return max(stated, int(trained * factor))


def _stated_length(config: Any) -> int:
    for name in LIMIT_NAMES:
        length = getattr(config, name, None)
        if length and length > 0:
            return length
    return NO_LIMIT


def _ropes(config: Any) -> list[dict[str, Any]]:
    """The settings of its rotary positions. Some families have a set for each kind of layer."""
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer = [each for each in rope.values() if isinstance(each, dict)]
    return by_layer or [rope]
