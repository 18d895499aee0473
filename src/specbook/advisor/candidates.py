"""The methods and depths that the advisor considers, each with its rounds on the same prompts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from specbook.advisor.forecast import Candidate, Curve
from specbook.advisor.race import race
from specbook.advisor.simulation import (
    KnownGuesses,
    SimulatedRound,
    Transcript,
    guesses_of,
    simulate,
)
from specbook.advisor.trials import Workload
from specbook.core import Drafter, Model
from specbook.drafters.cascade import CascadeDrafter
from specbook.drafters.head import HeadDrafter
from specbook.drafters.model import ModelDrafter
from specbook.drafters.ngram import NGramDrafter
from specbook.drafters.policy.auto import auto_drafter
from specbook.drafters.policy.by_seed import BySeed
from specbook.timing.clock import timed
from specbook.timing.passes import along

DEPTHS = (1, 2, 3, 4, 5, 7)


def free_candidates(
    work: Workload, heads: HeadDrafter | None, answers: Sequence[Transcript], curve: Curve
) -> Iterator[Candidate]:
    """The methods that need no second model."""
    for k in DEPTHS:
        yield _simulated(work, "ngram", NGramDrafter(k), answers)
        if heads and (heads.head.guesses_any_depth or k <= heads.head.depth):
            drafter = heads.with_settings(k)
            simulate(work.target, drafter, answers[0], work.limit)  # A warm-up.
            yield _simulated(work, heads.head.kind, drafter, answers, shared_cost=curve)


def model_candidates(
    work: Workload, draft: Model, answers: Sequence[Transcript], curve: Curve
) -> Iterator[Candidate]:
    known: dict[tuple[int, ...], tuple[list[int], float]] = {}  # Every depth shares these.

    def replay(k: int, answer: Transcript) -> list[SimulatedRound]:
        if (text := (*answer.prompt, *answer.tokens)) not in known:
            prefill = partial(guesses_of, draft, answer._replace(tokens=answer.tokens[:1]))
            known[text] = guesses_of(draft, answer), timed(prefill, draft.device)[1]
        guesses, prompt_seconds = known[text]
        rounds = simulate(work.target, KnownGuesses(answer, guesses, k), answer, work.limit)
        return [  # Its first round also pays for reading the prompt.
            each._replace(draft_seconds=each.drafted * curve[1] + prompt_seconds * (n == 0))
            for n, each in enumerate(rounds)
        ]

    for k in DEPTHS:
        yield _simulated(work, "model", ModelDrafter(draft, k), answers, curve, partial(replay, k))
    auto = auto_drafter(work.target, draft)
    if isinstance(auto, BySeed) and isinstance(auto.unseeded, CascadeDrafter):
        yield _simulated(work, "auto", auto.unseeded, answers)


def own_candidate(
    work: Workload, name: str, drafter: Drafter, prompts: Sequence[list[int]], curve: Curve
) -> Candidate:
    """A reader's drafter may use anything that the target computes, so it is run for real."""
    heats = race(work, drafter, prompts)
    steps = [each.seconds for heat in heats for each in heat.plain.passes[1:]] or [curve[1]]
    drift = curve[1] * len(steps) / sum(steps)  # The machine's speed now, against the curve's.
    answers, rounds = [], []
    for heat in heats:
        answers.append(heat.answer._replace(prompt_seconds=drift * heat.answer.prompt_seconds))
        prefill, *later = heat.ours.passes
        starting, priced = prefill.seconds - heat.answer.prompt_seconds, []
        for n, ((turn,), seconds, _) in enumerate(later):
            record, seconds = turn.record, drift * (seconds + starting * (n == 0))
            drafting = seconds - along(curve, 1 + record.drafted)
            priced.append(
                SimulatedRound(record.drafted, record.examined, record.accepted, drafting)
            )
        rounds.append(priced)
    return Candidate(name, drafter.max_nodes, drafter, answers, rounds)


def _simulated(
    work: Workload,
    method: str,
    drafter: Drafter,
    answers: Sequence[Transcript],
    shared_cost: Curve | None = None,
    replay: Callable[[Transcript], list[SimulatedRound]] | None = None,
) -> Candidate:
    replay = replay or partial(simulate, work.target, drafter, limit=work.limit)
    rounds = list(map(replay, answers))
    return Candidate(method, drafter.max_nodes, drafter, answers, rounds, shared_cost, replay)
