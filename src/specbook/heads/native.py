"""The MTP layer that a model was released with, built from the classes of `transformers`.

It is wired as our `MTPHead` is, but its block is one of its target's own, with that family's
attention, norms and experts. So we have `transformers` build the target again with a single layer,
and fill that with the MTP layer's weights.
"""

import copy
import inspect
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from specbook.backends.backend import backend_of
from specbook.core import Cache, Layout, Model
from specbook.heads.identity import Identity
from specbook.heads.mtp import SteppingHead
from specbook.models.checkpoint import Checkpoint, reading
from specbook.models.hf import LentLayer, TransformersModel, cache_arguments, refuse_misread
from specbook.models.tensors import quantised_tensors


class Naming(NamedTuple):
    """How the names of an MTP layer's tensors start. `{depth}` is the target's count of layers."""

    embedding_norm: str
    hidden_norm: str
    projection: str
    output_norm: str
    block: str


QWEN = Naming(
    embedding_norm="mtp.pre_fc_norm_embedding.",
    hidden_norm="mtp.pre_fc_norm_hidden.",
    projection="mtp.fc.",
    output_norm="mtp.norm.",
    block="mtp.layers.0.",
)
DEEPSEEK = Naming(
    embedding_norm="model.layers.{depth}.enorm.",
    hidden_norm="model.layers.{depth}.hnorm.",
    projection="model.layers.{depth}.eh_proj.",
    output_norm="model.layers.{depth}.shared_head.norm.",
    block="model.layers.{depth}.",
)
NAMINGS = {
    "qwen3_5_text": QWEN,
    "qwen3_5_moe_text": QWEN,
    "qwen3_next": QWEN,
    "deepseek_v3": DEEPSEEK,
    "glm4_moe": DEEPSEEK,
}
BORROWED = ("embed_tokens.", "shared_head.head.")
"""DeepSeek stores the target's embedding and output layer again beside the block."""


class NativeMTPHead(SteppingHead):
    """A model's own MTP layer, read for `target`. It can guess any token.

    Args:
        decoder: A `transformers` decoder of one layer, with the norm that follows it.
        weights: The tensors of `embedding_norm`, `hidden_norm` and `projection`.
    """

    def __init__(self, target: TransformersModel, decoder: Any, weights: dict[str, Tensor]) -> None:
        super().__init__(Identity.of(target), torch.arange(target.vocab_size), depth=1)
        del self.output_norm  # The decoder has its own.
        width = self.identity.width
        # Copies of the family's norm, because Qwen's adds 1 to its stored gain.
        self.embedding_norm = copy.deepcopy(decoder.norm)
        self.hidden_norm = copy.deepcopy(decoder.norm)
        self.projection = nn.Linear(2 * width, width, bias=False, device="meta")
        for name, weight in weights.items():
            part = self.get_submodule(name)
            part.load_state_dict({"weight": weight.to(target.dtype, copy=True)}, assign=True)
        self.decoder = decoder
        self.accepted_arguments = list(inspect.signature(decoder.forward).parameters)

        # It may be gigabytes, so it is made ready now, and never copied.
        self.placement = (target.device, target.dtype)
        self.to(target.device).requires_grad_(False).eval()
        backend_of(target).convert(self)

    def join(self, hidden: Tensor, following: Tensor) -> Tensor:
        """One vector [..., width] from a state and the embedding of the token after it."""
        pair = torch.cat([self.embedding_norm(following), self.hidden_norm(hidden)], dim=-1)
        return self.projection(pair)

    def decode(self, x: Tensor, layout: Layout, cache: Cache) -> Tensor:
        """From joined vectors [rows, tokens, width] to guessed states of the same shape."""
        arguments = cache_arguments(self.accepted_arguments, [LentLayer(cache, layout, layer=0)])
        mask = None if layout.is_prefill else layout.additive_mask(x.dtype)
        output = self.decoder(
            inputs_embeds=x, position_ids=layout.positions, attention_mask=mask, **arguments
        )
        return output.last_hidden_state

    def for_drafting(self, target: Model) -> tuple[Self, nn.Module]:
        placement = (target.device, target.dtype)
        if not isinstance(target, TransformersModel) or placement != self.placement:
            raise ValueError(
                f"this MTP layer was read for another copy of {target.name}: "
                "call MTPDrafter.load with this one"
            )
        return self, target.module.get_output_embeddings()


_read: WeakKeyDictionary[Model, NativeMTPHead | None] = WeakKeyDictionary()


def native_head_of(target: TransformersModel) -> NativeMTPHead | None:
    """`read_native`, done once for each target, so that all its drafters share the weights."""
    if target not in _read:
        _read[target] = read_native(target)
    return _read[target]


def read_native(target: TransformersModel) -> NativeMTPHead | None:
    """The first MTP layer in the files of `target`, or None if they hold none that we know."""
    config = target.module.config.get_text_config()
    if config.model_type not in NAMINGS or target.folder is None:
        return None
    naming = Naming(*(start.format(depth=target.depth) for start in NAMINGS[config.model_type]))
    checkpoint = Checkpoint(target.folder)
    names = [name for name in checkpoint.tensors if name.startswith(naming)]
    if not names:  # Fine-tunes often drop the layer, and keep its line in the configuration.
        return None

    with reading(target.name, "MTP layer"):
        if set(names) & set(quantised_tensors(checkpoint)):
            raise ValueError("it is quantised")
        tensors = {name: checkpoint.read(name) for name in names}
        joining = {}
        for part in ("embedding_norm", "hidden_norm", "projection"):
            joining[part] = tensors.pop(getattr(naming, part) + "weight")
        weights = {"model.norm.weight": tensors.pop(naming.output_norm + "weight")}
        for name, tensor in tensors.items():
            in_block = name.removeprefix(naming.block)
            if not in_block.startswith(BORROWED):
                weights[f"model.layers.0.{in_block}"] = tensor
        return NativeMTPHead(target, _decoder(config, weights, target.dtype), joining)


def _decoder(target_config: Any, weights: dict[str, Tensor], dtype: torch.dtype) -> Any:
    """A decoder of the target's family, with one layer that holds `weights`."""
    config = copy.deepcopy(target_config)
    config.num_hidden_layers = 1
    config.layer_types = ["full_attention"]  # Even where most of the target's are recurrent.
    config.first_k_dense_replace = 0  # It has experts, as the target's last layers do.
    config.mlp_only_layers = []
    vars(config).pop("quantization_config", None)

    # It is given vectors and returns states, so an embedding of one token will do.
    config.vocab_size = 1
    config.pad_token_id = None
    config.bos_token_id = None
    config.eos_token_id = None
    config.tie_word_embeddings = True
    weights["model.embed_tokens.weight"] = torch.zeros(1, config.hidden_size)

    model_class = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, report = model_class.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=dtype,
        attn_implementation="sdpa",
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    refuse_misread(model, report, "it")
    return model.get_decoder()
