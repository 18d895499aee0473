"""Recognising the target that a head was trained for.

A name will not do, because folders get renamed. Nor will a hash, because the same model is loaded
in several precisions. So a few of its numbers are kept, and compared with room for rounding.
"""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from specbook.core import Model
from specbook.heads.storage import tensors_under

PROBE_TOKENS = 8
WEIGHT_ROUNDING = 0.01
STATE_ROUNDING = 0.15
"""The relative differences that 16 bits can explain, in stored weights and after a whole pass."""
QUANTISED_WEIGHT_ROUNDING = 0.15
QUANTISED_STATE_ROUNDING = 0.5
"""The same for 4 bits. They move SmolLM2-1.7B's states by a third, on these unlikely tokens."""


@dataclass(frozen=True)
class Identity:
    """A target's embeddings and final hidden states, each [tokens, width], for a few fixed ids."""

    name: str
    vocab_size: int
    embedded: Tensor
    hidden: Tensor
    is_quantised: bool = False

    @classmethod
    @torch.no_grad()
    def of(cls, target: Model) -> "Identity":
        probe = probe_tokens(target)
        embedded = target.embed(torch.tensor([probe], device=target.device))[0].float().cpu()
        hidden = target.forward(probe, scored=1).hidden.float().cpu()
        if embedded.shape != hidden.shape:
            raise ValueError(
                f"{target.name} cannot carry a head: its embeddings and states differ in width"
            )
        return cls(target.name, target.vocab_size, embedded, hidden, bool(target.quantisation))

    @property
    def width(self) -> int:
        return self.hidden.shape[-1]

    def difference_from(self, other: "Identity") -> str | None:
        """What `other` has that shows it to be another model. None if it is the same."""
        if (self.vocab_size, self.hidden.shape) != (other.vocab_size, other.hidden.shape):
            return (
                f"a width of {other.width} and {other.vocab_size} tokens, "
                f"not {self.width} and {self.vocab_size}"
            )
        is_quantised = self.is_quantised or other.is_quantised
        weight_rounding = QUANTISED_WEIGHT_ROUNDING if is_quantised else WEIGHT_ROUNDING
        state_rounding = QUANTISED_STATE_ROUNDING if is_quantised else STATE_ROUNDING
        has_other_embeddings = distance(other.embedded, self.embedded) > weight_rounding
        has_other_layers = distance(other.hidden, self.hidden) > state_rounding
        if has_other_embeddings or has_other_layers:
            return "the same shape but other weights"
        return None

    def has_embeddings(self, embedded: Tensor) -> bool:
        """Whether `embedded` [tokens, width] points as its own do. Some models rescale theirs."""
        rounding = QUANTISED_WEIGHT_ROUNDING if self.is_quantised else WEIGHT_ROUNDING
        return distance(normalize(embedded), normalize(self.embedded)) <= rounding

    def require(self, other: "Identity", what: str) -> None:
        """Raise a `ValueError` unless `other` is the same model. `what` was made for this one."""
        difference = self.difference_from(other)
        if difference:
            raise ValueError(
                f"{what} was made for another target, {self.name}: {other.name} has {difference}"
            )

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the facts that `read` needs in a file."""
        tensors = {"target.embedded": self.embedded, "target.hidden": self.hidden}
        facts = {"target": self.name, "vocab_size": self.vocab_size}
        if self.is_quantised:
            facts["target_is_quantised"] = True
        return tensors, facts

    @classmethod
    def read(cls, file: Any, facts: dict[str, Any]) -> "Identity":
        tensors = tensors_under(file, "target.")
        return cls(
            facts["target"],
            facts["vocab_size"],
            tensors["embedded"],
            tensors["hidden"],
            facts.get("target_is_quantised", False),
        )

    def to_json(self) -> str:
        numbers = [self.embedded.tolist(), self.hidden.tolist()]
        return json.dumps([self.name, self.vocab_size, *numbers, self.is_quantised])

    @classmethod
    def from_json(cls, text: str) -> "Identity":
        name, vocab_size, embedded, hidden, *rest = json.loads(text)  # The flag is optional.
        return cls(name, vocab_size, torch.tensor(embedded), torch.tensor(hidden), *rest)


def probe_tokens(target: Model) -> list[int]:
    count = min(PROBE_TOKENS, target.context_length)
    return [(index + 1) * target.vocab_size // (count + 1) for index in range(count)]


def distance(values: Tensor, wanted: Tensor) -> float:
    """The median relative distance between vectors [tokens, width]."""
    distances = (values - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    return float(distances.median())
