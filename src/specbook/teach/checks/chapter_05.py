"""Checks for chapter 5, sampling acceptance. The rules are enumerated, not sampled."""

from collections.abc import Callable

import torch
from torch import Tensor

from specbook.core import Chance
from specbook.teach.exercises import WrongAnswer, expect
from specbook.verify.outcomes import distribution_of

P = torch.tensor([0.45, 0.35, 0.15, 0.05], dtype=torch.float64)
Q = torch.tensor([0.1, 0.3, 0.2, 0.4], dtype=torch.float64)
CASE = f"p = {P.tolist()} and q = {Q.tolist()}"


def chosen_guess_rate(answer: Callable[[Tensor, Tensor], float]) -> None:
    expect(
        CASE,
        answer(P.clone(), Q.clone()),
        0.05,
        {
            "That is the rate for a guess sampled from q. This one is certain.": 0.6,
            "The guess is the draft's favourite, not the target's.": 0.45,
            "The guess was chosen, so its probability in the ratio is 1.": 0.05 / 0.4,
        },
    )


def _written_and_kept(rule: Callable[[list[int], Chance], int], count: int) -> tuple[Tensor, float]:
    """What `rule` writes [vocab] for `count` guesses from Q, and how often that is a guess."""

    def run(chance: Chance) -> tuple[int, bool]:
        guesses = [chance.categorical(Q) for _ in range(count)]
        token = rule(list(guesses), chance)
        if token is None:
            raise WrongAnswer("Return a token on every path.")
        return int(token), token in guesses

    written, kept = torch.zeros_like(P), 0.0
    for (token, is_guess), probability in distribution_of(run).items():
        written[token] += probability
        kept += probability * is_guess
    return written, kept


def matching_rate(answer: Callable[[Tensor, Tensor], float]) -> None:
    expect(
        CASE,
        answer(P.clone(), Q.clone()),
        float(P @ Q),
        {"That is the chapter's rule. Here the two draws are independent.": 0.6},
    )


def second_chance(answer: Callable[[int, int, Tensor, Tensor, Chance], int]) -> None:
    def rule(guesses: list[int], chance: Chance) -> int:
        return answer(guesses[0], guesses[1], P.clone(), Q.clone(), chance)

    written, kept = _written_and_kept(rule, count=2)
    if not torch.allclose(written, P, atol=1e-9, rtol=0):
        raise WrongAnswer(
            f"For {CASE} your rule writes {written.round(decimals=3).tolist()}, which is not p. "
            "After each rejection, what is wanted is the residual: judge the second guess against "
            "it, and after a second rejection take the residual again."
        )
    # One guess is kept 60% of the time. The second then meets a residual of 0.875, 0.125, 0, 0.
    if kept < 0.6 + 0.4 * (0.1 + 0.125) - 1e-9:
        raise WrongAnswer(
            f"That is exact, but writes a guess only {kept:.1%} of the time: use both."
        )


CHECKS = {"5.1": chosen_guess_rate, "5.2": matching_rate, "5.3": second_chance}
