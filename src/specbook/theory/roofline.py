"""The bytes and FLOPs of one pass, and the least time that they can take. Chapter 3 builds it.

It counts weights and the KV cache. It leaves out activations and the overhead of each operation.
"""

from dataclasses import dataclass
from typing import Any

from specbook.core.arguments import real_number, whole_number
from specbook.theory.hardware import Device


@dataclass(frozen=True)
class Shape:
    """What the roofline needs to know of a model.

    Attributes:
        weights: How many weights it has.
        layers: How many blocks.
        query_width, kv_width: The numbers in one token's queries, and in its keys, in one block.
    """

    weights: int
    layers: int
    query_width: int
    kv_width: int

    @classmethod
    def of(cls, config: Any) -> "Shape":
        """The shape of a Llama model's matrices, from its `transformers` configuration."""
        width = config.hidden_size
        layers = config.num_hidden_layers
        query_width = config.num_attention_heads * config.head_dim
        kv_width = config.num_key_value_heads * config.head_dim
        block = width * (2 * query_width + 2 * kv_width + 3 * config.intermediate_size)
        # The output layer counts. An embedding table of its own would not: a pass reads one row.
        weights = layers * block + config.vocab_size * width
        return cls(weights, layers, query_width, kv_width)


SHAPES = {
    "SmolLM2 135M": Shape(134_479_872, 30, 576, 192),
    "SmolLM2 1.7B": Shape(1_711_276_032, 24, 2048, 2048),
    "a typical 8B": Shape(8_000_000_000, 32, 4096, 1024),
    "a typical 70B": Shape(70_000_000_000, 80, 8192, 1024),
}


@dataclass(frozen=True)
class Step:
    """One pass over `tokens` new tokens for each of `batch` texts of `context` tokens."""

    shape: Shape
    tokens: int = 1
    batch: int = 1
    context: int = 0
    bytes_per_weight: float = 2
    bytes_per_cached_number: float = 2

    def __post_init__(self) -> None:
        whole_number("tokens", self.tokens, at_least=1)
        whole_number("batch", self.batch, at_least=1)
        whole_number("context", self.context, at_least=0)
        for name in ("bytes_per_weight", "bytes_per_cached_number"):
            real_number(name, getattr(self, name), zero_allowed=False)

    @property
    def bytes(self) -> float:
        """What the pass fetches, which is also what memory must hold: weights and every cache."""
        cached = self.batch * self.context * self.shape.layers * 2 * self.shape.kv_width
        return self.shape.weights * self.bytes_per_weight + cached * self.bytes_per_cached_number

    @property
    def flops(self) -> float:
        """A multiplication and an addition for each weight, and for each key and value seen."""
        attention = self.context * self.shape.layers * 2 * self.shape.query_width
        return 2 * (self.shape.weights + attention) * self.tokens * self.batch

    def seconds(self, device: Device) -> float:
        """The time if fetching and arithmetic overlap perfectly: the longer of the two."""
        return max(self.bytes / device.bandwidth, self.flops / device.flops)

    def free_tokens(self, device: Device) -> float:
        """The tokens for each text at which arithmetic takes as long as fetching."""
        return device.ridge * self.bytes / (self.flops / self.tokens)
