"""Teaching an early exit to speak like the last layer. Chapter 9 builds it.

The adapter is one matrix, fitted by least squares to states of the target's own answers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from specbook.api.prompt import Prompt, encode
from specbook.core import Cache, Model
from specbook.core.arguments import real_number, whole_number
from specbook.drafters.early_exit import exit_of, read_shallow
from specbook.training.answers import training_requests, write_answers

MOST_TOKENS = 1_000_000
"""All their states are held in memory at once."""


class ExitAdapter(nn.Module):
    """From states at an exit [..., width] to a guess at those after the final norm [..., width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, states: Tensor) -> Tensor:
        guess: Tensor = self.linear(unit_scale(states))
        return guess


def unit_scale(states: Tensor) -> Tensor:
    """`states` [..., width] in float32, each scaled to a root mean square of 1."""
    return functional.rms_norm(states.float(), states.shape[-1:])


def train_exit_adapter(
    target: Model,
    layers: int | None = None,
    tokens: int = 8192,
    prompts: Sequence[Prompt] | None = None,
    *,
    seed: int = 0,
) -> ExitAdapter:
    """An adapter for `EarlyExitDrafter(layers)` on this target.

    Args:
        target: Writes the training text, and is not changed.
        layers: Where the exit is. None is half way.
        tokens: About how many tokens the target writes. That is nearly all of the work.
        prompts: What it answers. None is the package's prompts, without those it reports on.
        seed: For sampling the answers.
    """
    llama, layers = exit_of(target, layers)
    whole_number("tokens", tokens, at_least=1, at_most=MOST_TOKENS)
    requests = training_requests(target) if prompts is None else prompts
    encoded = [encode(target, request) for request in requests]
    answers = write_answers(target, encoded, tokens, seed)
    early = []
    for answer in answers:
        read = [*answer.prompt, *answer.tokens[:-1]]
        with torch.inference_mode():
            states = read_shallow(llama, layers, read, Cache(len(read)))
        early.append(states[-len(answer.tokens) :])
    final = [answer.hidden for answer in answers]
    return fit_exit_adapter(torch.cat(early), torch.cat(final))


def fit_exit_adapter(early: Tensor, final: Tensor, strength: float = 0.03) -> ExitAdapter:
    """The adapter that maps `early` nearest to `final`, both [examples, width].

    `strength` pulls the matrix towards zero, which matters when examples are few for the width.
    """
    real_number("strength", strength)
    # In float64, which not every GPU has: the system is close to singular.
    x = unit_scale(early).cpu().double()
    y = final.cpu().double()
    centred = x - x.mean(0)
    covariance = centred.T @ centred / len(x)
    mean_variance = covariance.diagonal().mean() + 1e-12
    penalty = strength * mean_variance * torch.eye(x.shape[1])
    matrix = torch.linalg.solve(covariance + penalty, centred.T @ y / len(x))

    adapter = ExitAdapter(x.shape[1]).requires_grad_(False)
    adapter.linear.weight.copy_(matrix.T)
    adapter.linear.bias.copy_(y.mean(0) - x.mean(0) @ matrix)
    return adapter.to(early.device)
