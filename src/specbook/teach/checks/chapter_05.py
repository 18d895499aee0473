"""Checks for chapter 5, sampling acceptance. The rules are enumerated, not sampled."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from specbook import scratch
from specbook.core import Chance, Draft
from specbook.core.acceptance import accept_block
from specbook.models.table import TableModel
from specbook.teach.exercises import WrongAnswer, expect
from specbook.verify.outcomes import distribution_of

PAIRS = [
    ([0.45, 0.35, 0.15, 0.05], [0.1, 0.3, 0.2, 0.4]),
    ([0.8, 0.15, 0.05], [0.5, 0.2, 0.3]),  # The target wants more of the draft's likeliest token.
    ([0.25, 0.3, 0.45], [0.15, 0.6, 0.25]),
]


def _cases() -> Iterator[tuple[str, Tensor, Tensor]]:
    for pair in PAIRS:
        p, q = torch.tensor(pair, dtype=torch.float64)
        yield f"p = {pair[0]} and q = {pair[1]}", p, q


def chosen_guess_rate(answer: Callable[[Tensor, Tensor], float]) -> None:
    for case, p, q in _cases():
        x = q.argmax()
        mistakes = {
            "That is the rate for a guess sampled from q. This one is certain.": p.minimum(q).sum(),
            "The guess is the draft's likeliest token, not the target's.": p.max(),
            "The guess was chosen, so its probability in the ratio is 1.": p[x] / q[x],
            "min(p, q) is for a token that is guessed only some of the time.": min(p[x], q[x]),
        }
        hints = {hint: float(value) for hint, value in mistakes.items()}
        expect(case, answer(p.clone(), q.clone()), float(p[x]), hints)


def matching_rate(answer: Callable[[Tensor, Tensor], float]) -> None:
    for case, p, q in _cases():
        mistakes = {
            "That is the chapter's rule. Here the draws are independent.": float(
                p.minimum(q).sum()
            ),
            "The two draws can agree on any token: add them all up.": float((p * q).max()),
        }
        expect(case, answer(p.clone(), q.clone()), float(p @ q), mistakes)


def second_chance(answer: Callable[[int, int, Tensor, Tensor, Chance], int]) -> None:
    def run(p: Tensor, q: Tensor, chance: Chance) -> tuple[int, bool]:
        first, second = chance.categorical(q), chance.categorical(q)
        token = answer(first, second, p.clone(), q.clone(), chance)
        if token is None:
            raise WrongAnswer("Return a token on every path.")
        return int(token), token in (first, second)

    for case, p, q in _cases():
        written, kept = torch.zeros_like(p), 0.0
        for (token, is_guess), probability in distribution_of(partial(run, p, q)).items():
            written[token] += probability
            kept += probability * is_guess
        if not torch.allclose(written, p, atol=1e-9, rtol=0):
            raise WrongAnswer(
                f"For {case} your rule writes {written.round(decimals=3).tolist()}, which is not "
                "p. After each rejection, what is wanted is the residual: judge the second guess "
                "against it, and after a second rejection take the residual again."
            )
        alpha, again = p.minimum(q).sum(), scratch.residual(p, q).minimum(q).sum()
        if kept < alpha + (1 - alpha) * again - 1e-9:
            raise WrongAnswer(
                f"That is exact, but writes a guess only {kept:.1%} of the time: use both."
            )


def block_rule(answer: Callable[[list[scratch.Guess], list[Tensor], Any], list[int]]) -> None:
    def packaged(draft: list[scratch.Guess], ps: list[Tensor], chance: Chance) -> list[int]:
        tokens, qs = map(list, zip(*draft, strict=True))
        path, own = accept_block(Draft.chain(tokens, qs), torch.stack(ps), chance)
        return [*tokens[: len(path)], own]

    for k in (1, 2, 3):
        target, draft = TableModel.random(3, seed=2 * k), TableModel.random(3, seed=2 * k + 1)
        rounds = [distribution_of(partial(_round, r, target, draft, k)) for r in (answer, packaged)]
        for text in itertools.product(range(3), repeat=k + 1):
            # The target writes whatever is left of the text after the round.
            steps = [float(target.probs_after(text[:i])[token]) for i, token in enumerate(text)]
            got = sum(rounds[0].get(text[:n], 0) * math.prod(steps[n:]) for n in range(1, k + 2))
            if abs(got - math.prod(steps)) > 1e-9:
                raise WrongAnswer(
                    f"With {k} guesses, your rule gives the text {list(text)} a probability of "
                    f"{got:.4f}, and it should have {math.prod(steps):.4f}. Check that step 1 caps "
                    "the running product and not each ratio, that the missing part is taken from "
                    "s times p, and the coin of step 3."
                )
        ours, best = (sum(len(text) * chance for text, chance in r.items()) for r in rounds)
        if ours < best - 1e-9:
            raise WrongAnswer(
                f"That is exact, but {k} guesses gain {ours:.3f} tokens, and could gain "
                f"{best:.3f}. Cap the running product at 1, and not each ratio."
            )


def _round(
    rule: Callable[..., list[int]], target: TableModel, draft: TableModel, k: int, chance: Chance
) -> tuple[int, ...]:
    tokens: list[int] = []
    for _ in range(k):
        tokens.append(chance.categorical(draft.probs_after(tokens)))
    guesses = [scratch.Guess(x, draft.probs_after(tokens[:i])) for i, x in enumerate(tokens)]
    gained = rule(guesses, [target.probs_after(tokens[:i]) for i in range(k + 1)], chance)
    if gained is None:
        raise WrongAnswer("Return the tokens gained on every path.")
    return tuple(gained)


CHECKS = {"5.1": chosen_guess_rate, "5.2": matching_rate, "5.3": second_chance, "5.4": block_rule}
