"""A tiny random Llama in float64, for exact tests of drafters that need a model with layers."""

import torch

from specbook.backends.block import Block, PortableLinear, RMSNorm
from specbook.models.llama import Llama

WIDTH = 8
HEADS = 2


def toy_llama(vocab_size: int, layers: int, seed: int, context_length: int = 1024) -> Llama:
    generator = torch.Generator().manual_seed(seed)
    norm = RMSNorm(torch.ones(WIDTH, dtype=torch.float64), epsilon=1e-6)

    def linear(outputs: int) -> PortableLinear:
        weight = torch.randn(outputs, WIDTH, generator=generator, dtype=torch.float64)
        return PortableLinear(weight / WIDTH**0.5)

    def block(layer: int) -> Block:
        return Block(
            layer=layer,
            heads=HEADS,
            kv_heads=HEADS,
            attention_norm=norm,
            qkv=linear(3 * WIDTH),
            attention_out=linear(WIDTH),
            mlp_norm=norm,
            gate_up=linear(2 * WIDTH),
            down=linear(WIDTH),
        )

    return Llama(
        name="toy Llama",
        vocab_size=vocab_size,
        context_length=context_length,
        device=torch.device("cpu"),
        dtype=torch.float64,
        embedding=linear(vocab_size),
        frequencies=0.3 ** torch.arange(WIDTH // HEADS // 2, dtype=torch.float64),
        blocks=[block(layer) for layer in range(layers)],
        final_norm=norm,
        output=linear(vocab_size),
    )
