"""Checks for chapter 11, drafting a block at once."""

from collections.abc import Callable
from itertools import product
from math import prod

import torch
from torch import Tensor

from specbook.teach.exercises import WrongAnswer, expect


def break_even_cost(answer: Callable[[float, float, int], float]) -> None:
    expect(
        "3 tokens a round in sequence, 2 as a block, and k = 4",
        answer(3.0, 2.0, 4),
        0.2,
        {"The block head's one pass is not free.": 0.125},
    )
    expect("2 tokens a round either way, and k = 4", answer(2.0, 2.0, 4), 0.0)
    expect(
        "2.5 tokens a round in sequence, 2 as a block, and k = 2",
        answer(2.5, 2.0, 2),
        1 / 3,
        {"The sequential head makes k passes, whatever k is.": 1 / 11},
    )


def second_acceptance(answer: Callable[[Tensor], float]) -> None:
    expect(
        "two phrases with no word in common, of probability 0.75 and 0.25",
        float(answer(torch.tensor([[0.75, 0.0], [0.0, 0.25]]))),
        0.625,
        {
            "Weight each first token by its probability.": 0.5,
            "Divide each row by its sum, to get the target's distribution after that token.": 1.0,
        },
    )
    independent = torch.tensor([0.5, 0.5])[:, None] * torch.tensor([0.25, 0.75])
    expect("two independent tokens", float(answer(independent)), 1.0)
    expect(
        "the table [[0.5, 0], [0.25, 0.25]]",
        float(answer(torch.tensor([[0.5, 0], [0.25, 0.25]]))),
        0.75,
    )


def repair(answer: Callable[[Tensor, Tensor], list[int]]) -> None:
    logits = torch.tensor([[0.0, 1.0, 0.0], [1.0, 0.0, 0.5], [0.0, 0.5, 1.0]])
    affinity = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 2.0], [3.0, 0.0, 0.0]])
    expect(
        "a table in which 2 suits 1, and 0 suits 2",
        [int(token) for token in answer(logits, affinity)],
        [1, 2, 0],
        {
            "Add the row of the table that belongs to the guess before.": [1, 0, 2],
            "Use the repaired guess before, and not the block's own choice there.": [1, 2, 2],
        },
    )
    expect("a table of zeros", [int(token) for token in answer(logits, 0 * affinity)], [1, 0, 2])
    expect(
        "a table in which 2 suits 1, but not 1 suits 2",
        [int(token) for token in answer(logits[:2], affinity)],
        [1, 2],
    )


def best_paths(answer: Callable[[Tensor, int], list[tuple[int, ...]]]) -> None:
    def value(probs: Tensor, path: tuple[int, ...]) -> float:
        return prod(float(probs[place, token]) for place, token in enumerate(path))

    for seed, places, budget in [(0, 2, 4), (1, 3, 7), (2, 4, 12), (3, 1, 9)]:
        generator = torch.Generator().manual_seed(seed)
        probs = (2 * torch.randn(places, 4, generator=generator)).softmax(-1)
        every = [path for n in range(places) for path in product(range(4), repeat=n + 1)]
        wanted = sorted(every, key=lambda path: -value(probs, path))[:budget]
        got = [tuple(map(int, path)) for path in answer(probs, budget)]
        if len(got) != len(wanted):
            raise WrongAnswer(f"There should be {len(wanted)} paths, and you have {len(got)}.")
        missing = [path for path in wanted if path not in got]
        if missing:
            raise WrongAnswer(
                f"You lack {missing[0]}, of value {value(probs, missing[0]):.3f}. A value is "
                "the product along a path, and any of a place's tokens may be among the best."
            )
        expect("the order of the paths, best first", got, wanted)

    sure = torch.full((16, 1000), 1e-4).index_fill(1, torch.tensor(7), 0.9)  # Too many to list.
    expect("16 places that are all sure of token 7", answer(sure, 3), [(7,), (7, 7), (7, 7, 7)])


CHECKS = {"11.1": break_even_cost, "11.2": second_acceptance, "11.3": repair, "11.4": best_paths}
