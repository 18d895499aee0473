"""The methods and depths that the advisor considers, each simulated on the same answers."""

from collections.abc import Iterator, Sequence
from functools import partial

from specbook.advisor.forecast import Candidate, Curve
from specbook.advisor.simulation import KnownGuesses, Transcript, simulate, top_tokens_of
from specbook.core import Model
from specbook.drafters.cascade import CascadeDrafter
from specbook.drafters.head import HeadDrafter
from specbook.drafters.model import ModelDrafter
from specbook.drafters.ngram import NGramDrafter
from specbook.drafters.policy.auto import auto_drafter
from specbook.timing.clock import timed

DEPTHS = (1, 2, 3, 4, 5, 7)


def free_candidates(
    target: Model,
    heads: HeadDrafter | None,
    answers: Sequence[Transcript],
    limit: int,
    curve: Curve,
) -> Iterator[Candidate]:
    """The methods that need no second model."""
    for k in DEPTHS:
        lookup = NGramDrafter(k)
        yield Candidate("ngram", k, lookup, [simulate(target, lookup, a, limit) for a in answers])
        if heads and (heads.any_depth or k <= heads.head.depth):
            drafter = type(heads)(heads.head, k)
            simulate(target, drafter, answers[0], limit)  # A warm-up.
            rounds = [simulate(target, drafter, answer, limit) for answer in answers]
            yield Candidate(heads.kind, k, drafter, rounds, shared_cost=curve)


def model_candidates(
    target: Model, draft: Model, answers: Sequence[Transcript], limit: int, curve: Curve
) -> Iterator[Candidate]:
    top_tokens = [top_tokens_of(draft, answer) for answer in answers]
    reading = [
        timed(partial(top_tokens_of, draft, a._replace(tokens=a.tokens[:1])), draft.device)[1]
        for a in answers
    ]
    for k in DEPTHS:
        rounds = []
        for answer, guesses, prompt_seconds in zip(answers, top_tokens, reading, strict=True):
            simulated = simulate(target, KnownGuesses(answer, guesses, k), answer, limit)
            # Its first round also pays for reading the prompt.
            costs = [
                each.drafted * curve[1] + prompt_seconds * (n == 0)
                for n, each in enumerate(simulated)
            ]
            rounds.append(
                [e._replace(draft_seconds=c) for e, c in zip(simulated, costs, strict=True)]
            )
        yield Candidate("model", k, ModelDrafter(draft, k), rounds, shared_cost=curve)
    if isinstance(tuned := auto_drafter(target, draft), CascadeDrafter):
        rounds = [simulate(target, tuned, answer, limit) for answer in answers]
        yield Candidate("auto", tuned.max_nodes, tuned, rounds)
