"""An adapter that lets the loop drive a `transformers` causal language model.

The model does its own arithmetic but keeps its keys and values in our `Cache`, so rollback works
as it does for our own Llama. `hybrid.py` adds recurrent layers, and any other memory is refused.
"""

import inspect
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel, cache_utils

from specbook.backends.backend import BACKENDS
from specbook.core import Cache, Layout, Model
from specbook.models.checkpoint import Checkpoint
from specbook.models.families import context_length
from specbook.models.placement import Placement

WITHOUT_WINDOWS = ("gpt2", "gpt_neox", "granitemoe", "llama")
ONE_WINDOW = ("mistral", "mixtral", "phi3", "qwen3_moe")
WINDOW_BY_LAYER = ("gemma2", "gemma3_text", "qwen2", "qwen3")
TREE_ARCHITECTURES = (*WITHOUT_WINDOWS, *ONE_WINDOW, *WINDOW_BY_LAYER)
"""Tested with a mask of ours. `transformers` uses it as given, which would break ALiBi."""

KEY_VALUE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
RECURRENT_LAYERS = {"conv", "linear_attention", "mamba"}
STATELESS_LAYERS = {"mlp", "moe", "dummy"}


class TransformersModel(Model):
    """A `transformers` model behind our interface. The weights are shared, not copied."""

    def __init__(self, module: Any, name: str, kernel: str = "portable") -> None:
        refuse_unsupported(module.config, name)
        config = module.config.get_text_config()
        if module.get_output_embeddings() is None:
            raise ValueError(f"{name} has no output layer: load it with AutoModelForCausalLM")
        super().__init__(
            name=name,
            vocab_size=config.vocab_size,
            context_length=context_length(config),
            device=module.device,
            dtype=module.dtype,
            kernel=kernel,
            logit_soft_cap=getattr(config, "final_logit_softcapping", None),
        )
        self.module = module.eval()
        # A wrapper, such as PEFT's or torch.compile's, takes **kwargs and hands them on.
        inner = next(
            (each for each in module.modules() if isinstance(each, PreTrainedModel)), module
        )
        self.accepted_arguments = inspect.signature(inner.forward).parameters
        self.window = getattr(config, "sliding_window", None)
        self.takes_masks = (
            config.model_type in TREE_ARCHITECTURES
            and not (self.window and config.model_type in WITHOUT_WINDOWS)
            and config._attn_implementation in ("eager", "sdpa")
        )
        self._check_rollback()

    def check_trees(self) -> None:
        if not self.takes_masks:
            raise ValueError(
                f"{self.name} ({self.module.config.model_type}) can verify only one chain at a "
                f"time. Trees and batches need one of {', '.join(TREE_ARCHITECTURES)}, with eager "
                "or SDPA attention, and no wrapper that drops positions or masks"
            )

    @torch.no_grad()
    def compute(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        if not layout.is_chain:
            self.check_trees()
        layers = range(self.module.config.get_text_config().num_hidden_layers)
        return self.run_module(
            tokens, layout, [LentLayer(cache, layout, n) for n in layers], scored
        )

    def run_module(
        self, tokens: Tensor, layout: Layout, layers: list[Any], scored: int
    ) -> tuple[Tensor, Tensor]:
        """`compute`, given each layer's part of the cache in the form that the module expects."""
        lent = cache_utils.Cache(layers=layers)
        # Recent versions of `transformers` renamed this argument.
        names = (name for name in ("cache", "cache_params") if name in self.accepted_arguments)
        cache_argument = next(names, "past_key_values")
        optional = {"position_ids": layout.positions, "logits_to_keep": scored}
        output = self.module(
            input_ids=tokens,
            # For a chain the model builds its own mask, with its own window or position bias.
            attention_mask=None if layout.is_chain else self._masks(layout),
            use_cache=True,
            output_hidden_states=True,
            **{cache_argument: lent},
            **{name: value for name, value in optional.items() if name in self.accepted_arguments},
        )
        return output.logits[:, -scored:], output.hidden_states[-1]

    def _masks(self, layout: Layout) -> Tensor | dict[str, Tensor]:
        """`transformers` adds no window to a mask that it is given."""
        whole = layout.additive_mask(self.dtype)
        near = layout.within(self.window).additive_mask(self.dtype) if self.window else whole
        by_layer = self.module.config.get_text_config().model_type in WINDOW_BY_LAYER
        return (
            {"full_attention": whole, "sliding_attention": near}
            if by_layer and self.window
            else near
        )

    @torch.no_grad()
    def embed(self, tokens: Tensor) -> Tensor:
        return self.module.get_input_embeddings()(tokens)

    def output_rows(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        layer = self.module.get_output_embeddings()
        ids = ids.to(self.device)
        weight = layer.rows(ids) if self.kernel == "tuned" else layer.weight.detach()[ids]
        bias = None if layer.bias is None else layer.bias.detach()[ids]
        # Cohere and Granite rescale their logits after the layer.
        config = self.module.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        return scale * weight, bias

    @torch.no_grad()
    def fingerprint(self) -> Hashable:
        """Its owner may change the module at any time, even by writing to a weight's `data`."""
        # The sums show any change of a weight. The pass shows a LoRA that is switched on or off.
        sums = []
        for weight in self.module.parameters():
            if not weight.is_meta:
                sums.append(weight.sum(-1, dtype=torch.float32).flatten().cpu())
        return torch.cat(sums).numpy().tobytes(), super().fingerprint()

    @torch.no_grad()
    def _check_rollback(self) -> None:
        """Take a wrong turn, undo it, and compare with the model's own uncached pass."""
        text = [token % self.vocab_size for token in (11, 7, 13, 5)]
        refusal = f"{self.name} ({self.module.config.model_type}) cannot be rolled back"
        cache = Cache(len(text))
        try:
            whole = torch.tensor([text], device=self.device)
            expected = self.module(input_ids=whole, use_cache=False).logits[0].float()
            before = self.forward(text[:2], cache).logits
            self.forward(text[:2], cache)
            cache.rollback(2)
            got = torch.cat([before, self.forward(text[2:], cache).logits]).float()
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{refusal}: it does not run on a key-value cache") from error
        tolerance = (0.15 if self.dtype.itemsize == 2 else 1e-3) * expected.abs().max()
        if not (cache.keys or cache.recurrent) or not (got - expected).abs().max() <= tolerance:
            raise ValueError(f"{refusal}: tokens that were undone still change its logits")
        if self.takes_masks:
            # Three siblings push the last token's slot away from its position.
            tree = self.forward([text[0], *text[2:], text[0], text[1]], parents=[-1, 0, 0, 0, 0])
            self.takes_masks = bool((tree.logits[-1] - expected[1]).abs().max() <= tolerance)


def read_with_transformers(checkpoint: Checkpoint, placement: Placement) -> Any:
    """Let `transformers` read a checkpoint, and refuse one that it would fill in at random."""
    module, report = AutoModelForCausalLM.from_pretrained(
        checkpoint.source,
        dtype=placement.dtype,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if faulty := sorted([*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])]):
        raise ValueError(f"{checkpoint.name} has missing or misshapen weights, such as {faulty[0]}")
    BACKENDS[placement.kernel].convert(module)
    return module.to(placement.device)


def layer_kinds(config: Any) -> set[str]:
    text = config.get_text_config()
    return set(getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None) or ())


def refuse_unsupported(config: Any, name: str) -> None:
    """Refuse what a `transformers` `config` shows to be unusable, before any download."""
    if config.is_encoder_decoder:
        raise ValueError(f"{name} ({config.model_type}) is an encoder-decoder, not a causal model")
    known = {"attention"} | KEY_VALUE_LAYERS | RECURRENT_LAYERS | STATELESS_LAYERS
    if other_layers := layer_kinds(config) - known:
        raise ValueError(
            f"{name} ({config.model_type}) cannot be rolled back: its "
            f"{', '.join(sorted(other_layers))} layers keep a kind of state that we cannot save"
        )


class LentLayer(cache_utils.DynamicLayer):
    """A layer of our cache, in the shape that `transformers` expects, for one pass."""

    def __init__(self, cache: Cache, layout: Layout, layer: int) -> None:
        super().__init__()
        self.cache, self.layout, self.layer = cache, layout, layer
        self.length = layout.span - layout.slots.shape[1]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.length = self.layout.span
        self.keys, self.values = self.cache.write(self.layer, keys, values, self.layout)
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length
