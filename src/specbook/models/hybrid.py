"""Recurrent and hybrid models, such as Mamba, LFM2 and Qwen3-Next, behind the adapter.

A recurrent layer keeps one running state in place of keys and values, and a rejected guess cannot
be taken out of it. So we save the state after each pass. To roll back, we restore a saved one, and
read the kept tokens again at the start of the next pass, where they cost little.
"""

import contextlib
import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from specbook.core import Cache, Layout, Model
from specbook.core.layout import SlotTree, lay_out
from specbook.models.hf import RECURRENT_LAYERS, LentLayer, TransformersModel, layer_kinds

MOST_SAVED = 8
"""How many of the newest states are kept: enough for a draft model to undo a round."""
MOST_LANDMARKS = 4
"""How many states from the ends of prompts are kept besides, for a `PrefixCache`."""
MARGIN = 16
"""A prompt's state is also saved so many tokens before its end. The next turn's prompt may not
share those, as when a template takes back the marks that opened a model's thinking."""
MOST_REREAD = 8
"""More kept tokens than this get a pass of their own, so that a newer state can be saved."""

notices = logging.getLogger("specbook")


@dataclass
class RecurrentState:
    """What a cache holds for the recurrent layers.

    Attributes:
        tokens: The text that it has read.
        saved: For some lengths of that text, the recurrent layers as they were then.
        landmarks: The lengths whose states are kept even when they are no longer among the newest.
    """

    tokens: list[int] = field(default_factory=list)
    saved: dict[int, dict[int, Any]] = field(default_factory=dict)
    landmarks: list[int] = field(default_factory=list)

    def last_saved(self, length: int) -> int:
        """The greatest length, up to this one, from which reading can go on."""
        return max((at for at in self.saved if at <= length), default=0)

    def cut_to(self, length: int) -> "RecurrentState":
        """Saved states are never changed, so two caches can share them."""
        saved = {at: layers for at, layers in self.saved.items() if at <= length}
        landmarks = [at for at in self.landmarks if at <= length]
        return RecurrentState(self.tokens[:length], saved, landmarks)

    def forget_old_states(self) -> None:
        del self.landmarks[:-MOST_LANDMARKS]
        for at in list(self.saved)[:-MOST_SAVED]:
            if at not in self.landmarks:
                del self.saved[at]


class HybridModel(TransformersModel):
    """Verifies chains, one text at a time.

    Attributes:
        continuing: How several tokens follow a saved state. "together" is as in any model. Mamba's
            scan would ignore that state, unless it is "recording". "singly" is a pass for each.
    """

    continuing = "together"

    def _check_rollback(self) -> None:
        self.takes_masks = False
        for self.continuing in ("together", "recording", "singly"):
            with contextlib.suppress(AttributeError, RuntimeError, TypeError):
                if self._reads_its_state():
                    break
        super()._check_rollback()

    @torch.no_grad()
    def _reads_its_state(self) -> bool:
        """Whether a pass goes on from a saved state. A small error could hide, but NaN cannot."""
        cache = Cache(4)
        self.forward([0, 0], cache)
        is_spoiled = False
        for layer in cache.recurrent.saved[2].values():
            states = getattr(layer, "recurrent_states", None)
            states = states.values() if isinstance(states, dict) else [states]
            for state in states:
                if state is not None and state.numel():
                    state.fill_(torch.nan)
                    is_spoiled = True
        logits = self.forward([0, 0], cache).logits
        return bool(logits.isnan().all()) or not is_spoiled

    def check_trees(self) -> None:
        raise ValueError(
            f"{self.name} ({self.module.config.model_type}) can verify only one chain at a time, "
            "because its recurrent layers keep one state: no tree, and no batch"
        )

    def layers_to_tap(self) -> int:
        return Model.layers_to_tap(self)

    @torch.no_grad()
    def compute(
        self, tokens: Tensor, layout: Layout, cache: Cache, scored: int, taps: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        if not layout.is_chain or len(cache.trees) > 1:
            self.check_trees()
        new = tokens[0].tolist()
        already_read = layout.span - len(new)
        state = (cache.recurrent or RecurrentState()).cut_to(already_read)
        cache.recurrent = state
        if already_read - state.last_saved(already_read) > MOST_REREAD:
            self._read_on([], state, cache, scored=1)

        is_prompt = already_read == 0 or (scored == 1 and len(new) > MOST_REREAD)
        parts = [new]
        if is_prompt and len(new) > MARGIN >= scored:
            parts = [new[:-MARGIN], new[-MARGIN:]]
        hidden = []
        for part in parts:
            logits, states = self._read_on(part, state, cache, scored)
            hidden.append(states[:, -len(part) :])
            if is_prompt:
                state.landmarks.append(len(state.tokens))
        state.forget_old_states()
        return logits, torch.cat(hidden, dim=1)

    def _read_on(
        self, new: list[int], state: RecurrentState, cache: Cache, scored: int
    ) -> tuple[Tensor, Tensor]:
        """Read on from the newest saved state to the end of `new`, and save the state there."""
        start = state.last_saved(len(state.tokens))
        state.tokens += new
        end = len(state.tokens)

        fresh = cache_utils.DynamicCache(config=self.module.config).layers
        if start:
            recurrent = copy.deepcopy(state.saved[start])
        else:
            recurrent = {n: layer for n, layer in enumerate(fresh) if not _holds_keys(layer)}
        recording = []
        if start and self.continuing == "recording":
            recording = [layer for layer in recurrent.values() if hasattr(layer, "record_past")]
        step = 1 if start and self.continuing == "singly" else end - start

        logits = []
        hidden = []
        for stop in range(start + step, end + 1, step):
            layout = lay_out(slice(0, 1), [SlotTree(stop)], [step], cache.padding_slot, self.device)
            layers = [recurrent.get(n) or LentLayer(cache, layout, n) for n in range(len(fresh))]
            tokens = torch.tensor([state.tokens[stop - step : stop]], device=self.device)
            for layer in recording:
                layer.activate_past_recording(step)
            step_logits, step_hidden = self.run_module(tokens, layout, layers, scored)
            for layer in recording:
                layer.crop(0)  # This drops the record, and keeps the state.
            logits.append(step_logits)
            hidden.append(step_hidden)
        state.saved[end] = recurrent
        return torch.cat(logits, dim=1)[:, -scored:], torch.cat(hidden, dim=1)


def _holds_keys(layer: Any) -> bool:
    return isinstance(layer, cache_utils.DynamicLayer)


def adapt(module: Any, name: str, kernel: str = "portable") -> TransformersModel:
    """The adapter that suits a `transformers` model."""
    kind = HybridModel if layer_kinds(module.config) & RECURRENT_LAYERS else TransformersModel
    model = kind(module, name, kernel)
    if isinstance(model, HybridModel) and model.continuing == "singly":
        notices.warning("%s needs a pass for each guess, so no drafter can speed it up.", name)
    return model
