"""A GGUF file, offered as a `Checkpoint` is: with the names and row order of the original model."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from specbook.backends.quantised import FORMATS, Weight, widened
from specbook.models.families import head_size, rope_frequencies
from specbook.models.gguf_blocks import FLOATS, can_unpack, unpack
from specbook.models.gguf_config import gguf_config
from specbook.models.gguf_file import GGUFTensor, read_header
from specbook.models.gguf_source import locate
from specbook.models.gguf_tokenizer import Vocabulary
from specbook.models.llama_weights import llama_shapes

GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
SLOWDOWNS = "rope_freqs.weight"
"""Llama 3's scaling of positions: what each rotary frequency is divided by."""


class GGUFCheckpoint:
    """The GGUF file `source`, which is a path or "owner/repository/file.gguf" on the Hub.

    Attributes:
        tensors: Where each tensor that `Llama` needs is stored, by its name in `transformers`.
        weights_by_type: How many weights of the matrices have each type, such as "Q4_K".
    """

    is_downloaded = True

    def __init__(self, source: str | Path) -> None:
        parts = locate(source)
        self.name = parts[0].name
        header = read_header(parts)
        self.config = gguf_config(header, self.name)
        self.vocabulary = Vocabulary(header.settings, self.name)
        if len(self.vocabulary.tokens) > self.config.vocab_size:
            raise ValueError(f"{self.name} has more tokens than its embedding has rows")
        self.is_permuted = header.settings["general.architecture"] == "llama"

        unread = dict(header.tensors)
        shapes = llama_shapes(self.config, has_output=not self.config.tie_word_embeddings)
        self.tensors = {}
        for name, shape in shapes.items():
            self.tensors[name] = self._take(unread, gguf_name(name), shape)
        self.slowdowns = None
        if SLOWDOWNS in unread:
            self.slowdowns = self._take(unread, SLOWDOWNS, [head_size(self.config) // 2])
        if unread:
            raise ValueError(
                f"{self.name} has weights that our pass would ignore, such as {min(unread)!r:.80}: "
                "load the original model"
            )

        self.weights_by_type: Counter[str] = Counter()
        for tensor in self.tensors.values():
            if len(tensor.shape) == 2:
                self.weights_by_type[tensor.type] += math.prod(tensor.shape)

    def _take(self, unread: dict[str, GGUFTensor], name: str, shape: list[int]) -> GGUFTensor:
        tensor = unread.pop(name, None)
        if tensor is None or tensor.shape != shape:
            raise ValueError(f"{self.name} has missing or misshapen weights, such as {name}")
        if not can_unpack(tensor.type):
            raise ValueError(
                f"{self.name} stores {name} as {tensor.type}, which specbook cannot read: "
                "choose a Q4_K_M or a Q8_0 file"
            )
        return tensor

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors.values())

    @property
    def quantised_types(self) -> list[str]:
        return sorted(self.weights_by_type.keys() - FLOATS.keys())

    @property
    def is_quantised(self) -> bool:
        return bool(self.quantised_types)

    @property
    def quantisation(self) -> str | None:
        """The commonest of its `quantised_types`, if it has any."""
        return max(self.quantised_types, key=self.weights_by_type.__getitem__, default=None)

    @property
    def stored_dtype(self) -> torch.dtype:
        """The precision of most of its weights. Quantised ones count as their scales' float16."""
        commonest, _ = self.weights_by_type.most_common(1)[0]
        return FLOATS.get(commonest, torch.float16)

    @property
    def tuned_bytes(self) -> float:
        """The memory for an average weight under the tuned kernel."""
        total = 0
        for tensor in self.tensors.values():
            is_kept = tensor.type in FLOATS or tensor.type in FORMATS
            total += tensor.size if is_kept else math.prod(tensor.shape) * 4
        return total / self.parameters

    def read(self, name: str) -> Weight:
        """The tensor `name`, with exactly the values that are stored."""
        tensor = self.tensors[name]
        if len(tensor.shape) == 1:
            return _read_vector(tensor)
        stored = tensor.read_bytes()
        if self.is_permuted and name.endswith(("q_proj.weight", "k_proj.weight")):
            stored = _unpermuted(stored, head_size(self.config))
        return unpack(stored, tensor.type)

    @property
    def frequencies(self) -> Tensor:
        """[head_size / 2]: how far each pair of a head turns for each position."""
        frequencies = rope_frequencies(self.config)
        if self.slowdowns is None:
            return frequencies
        return frequencies / _read_vector(self.slowdowns)

    def tokenizer(self) -> Any:
        """The model's tokenizer, or None if it has none."""
        return self.vocabulary.tokenizer()

    @property
    def generation_settings(self) -> Any:
        return GenerationConfig(eos_token_id=self.vocabulary.end_tokens() or None)


def gguf_name(name: str) -> str:
    """For example, "model.layers.3.mlp.up_proj.weight" is "blk.3.ffn_up.weight"."""
    module, _, kind = name.rpartition(".")
    if module in GGUF_NAMES:
        return f"{GGUF_NAMES[module]}.{kind}"
    layer, _, part = module.removeprefix("model.layers.").partition(".")
    return f"blk.{layer}.{GGUF_NAMES[part]}.{kind}"


def _read_vector(tensor: GGUFTensor) -> Tensor:
    return widened(unpack(tensor.read_bytes(), tensor.type))[0]


def _unpermuted(rows: np.ndarray, head_size: int) -> np.ndarray:
    """The `rows` [outputs, bytes] of a Llama's queries or keys, in their original order.

    We rotate the first half of a head against the second. llama.cpp rotates neighbours, so its
    converter interleaves the halves. No block spans two rows, so the bytes can move as they are.
    """
    pairs = rows.reshape(-1, head_size // 2, 2, rows.shape[1])
    return pairs.swapaxes(1, 2).reshape(rows.shape)
