"""What a head is asked to learn, and how its guesses are scored. Chapter 10 builds both."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from specbook.core import Model
from specbook.heads.head import Head
from specbook.heads.texts import Texts

TEACHER_TEMPERATURE = 0.6
"""Below 1, to put more of the lesson on the target's favourite, which greedy acceptance wants."""
STATE_WEIGHT = 3.0

Drafting = Callable[[Tensor, Tensor, Tensor], list[Tensor]]
"""A head's `forward`."""
OutputLayer = Callable[[Tensor], Tensor]
TokenLoss = Callable[[Tensor, Tensor], Tensor]
"""From the draft's logits and the target's, both [examples, tokens], to one number."""


def draft_along(head: Drafting, target: Model, texts: Texts, anchors: Tensor) -> list[Tensor]:
    """The guessed states at each depth. Position t pairs state t with token t + 1."""
    states = texts.hidden if texts.taps is None else texts.taps
    following = target.embed(texts.tokens[:, 1:]).float()
    return head(states[:, :-1], following, anchors)


def soft_cross_entropy(draft_logits: Tensor, target_logits: Tensor) -> Tensor:
    """The usual `TokenLoss`."""
    teacher = (target_logits / TEACHER_TEMPERATURE).softmax(-1)
    return functional.cross_entropy(draft_logits, teacher)


@dataclass(frozen=True)
class Objective:
    """A loss on tokens, plus `state_weight` times a loss on states."""

    token_loss: TokenLoss
    state_weight: float

    def __call__(self, guessed: Tensor, wanted: Tensor, output: OutputLayer) -> Tensor:
        """How far `guessed` states are from the target's `wanted` ones, both [examples, width]."""
        token_loss = self.token_loss(output(guessed).float(), output(wanted).float())
        if not (isinstance(token_loss, Tensor) and token_loss.shape == ()):
            raise ValueError("loss must return a tensor of one number, such as a mean")
        if not token_loss.requires_grad and guessed.requires_grad:
            raise ValueError("loss has no gradient: compute it from the draft's logits")
        variance = wanted.var(0, correction=0).mean().clamp(min=1e-6)
        state_loss = functional.mse_loss(guessed, wanted) / variance
        return token_loss + self.state_weight * state_loss


def rollouts(
    head: Drafting, target: Model, texts: Texts, anchors: Tensor, start: int
) -> tuple[Tensor, Tensor]:
    """Guessed states and the target's, both [examples, width].

    They are the first guesses from position `start` on, and the deeper ones from `anchors`.
    """
    first, *deeper = draft_along(head, target, texts, anchors)
    guessed = torch.cat([first[:, start:], *deeper], dim=1)
    later = [texts.hidden[:, anchors + depth] for depth in range(2, len(deeper) + 2)]
    wanted = torch.cat([texts.hidden[:, start + 1 :], *later], dim=1)
    return guessed.flatten(0, 1), wanted.flatten(0, 1)


class Agreement(NamedTuple):
    """For each depth, the guesses that followed only right ones, and how many of them hit."""

    examined: list[int]
    right: list[int]

    @property
    def rates(self) -> list[float | None]:
        """The acceptance at each depth, or None where no guess got that far."""
        rates = []
        for examined, right in zip(self.examined, self.right, strict=True):
            rate = right / examined if examined else None
            rates.append(rate)
        return rates

    def __str__(self) -> str:
        shown = []
        for rate in self.rates:
            text = "-" if rate is None else f"{rate:.1%}"
            shown.append(text)
        return ", ".join(shown)


@torch.no_grad()
def agreement(head: Head, target: Model, batches: Iterable[Texts]) -> Agreement:
    """Greedy acceptance by depth, for a chain drafted from every position of greedy answers."""
    head.eval()
    output = head.output_layer(target)
    examined = [0] * head.depth
    right = [0] * head.depth
    for batch in batches:
        texts = batch.to(target.device)
        anchors = torch.arange(texts.tokens.shape[1] - head.depth - 1, device=target.device)
        alive = texts.in_answer[:, anchors + 1]
        for level, states in enumerate(draft_along(head, target, texts, anchors)):
            logits = output(states[:, : len(anchors)])
            guesses = head.vocabulary[logits.argmax(-1)]
            guessed_at = anchors + level + 2
            alive = alive & texts.in_answer[:, guessed_at]
            examined[level] += int(alive.sum())
            alive = alive & (guesses == texts.tokens[:, guessed_at])
            right[level] += int(alive.sum())
    return Agreement(examined, right)
