"""`bench --users`: each depth at each load, with every row kept busy. Chapter 13 explains it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice

from specbook.api.result import Result
from specbook.bench.load_report import DYNAMIC, PLAIN, USELESS, LoadRun, depth_name
from specbook.core import Draft, Drafter, Model, Row
from specbook.drafters.policy.by_load import DepthByLoad
from specbook.drafters.policy.fallback import FallbackDrafter
from specbook.timing.contenders import job_for, passes_of, rounds_by_request
from specbook.timing.racer import Lane, Lap, Step, race
from specbook.verify.divergence import Divergence, first_divergence

DEPTHS = (1, 3, 7)
STRETCHES = 8


class AtDepth(FallbackDrafter):
    """`drafter`, held to at most `k` guesses deep."""

    def __init__(self, drafter: Drafter, k: int) -> None:
        super().__init__(drafter)
        self.max_nodes = min(k, drafter.max_nodes)


class Useless(FallbackDrafter):
    """Pays for all that its drafter does, and then spoils every guess."""

    def propose_rows(self, rows: Sequence[Row], budgets: Sequence[int]) -> list[Draft]:
        size = rows[0].call.target.vocab_size
        spoiled = []
        for draft in super().propose_rows(rows, budgets):
            wrong = [(token + size // 2) % size for token in draft.tokens]
            spoiled.append(Draft.tree(wrong, draft.parents))
        return spoiled


def contenders(drafter: Drafter) -> dict[str, Drafter | None]:
    """Every way of using a `drafter` of chains seven deep, by its name in the report."""
    if drafter.max_nodes != max(DEPTHS) or getattr(drafter, "width", 1) != 1:
        raise ValueError(
            f"racing depths needs a drafter of chains {max(DEPTHS)} deep, not {drafter}"
        )
    fixed = {depth_name(k): AtDepth(drafter, k) for k in DEPTHS}
    dynamic = {DYNAMIC: DepthByLoad(drafter), USELESS: DepthByLoad(Useless(drafter))}
    return {PLAIN: None, **fixed, **dynamic}


def measure_load(
    target: Model,
    drafters: Mapping[str, Drafter | None],
    prompts: Sequence[list[int]],
    users: int,
    tokens: int,
    max_new_tokens: int,
) -> list[LoadRun]:
    """Race `drafters`, which include plain decoding, until each has written so many `tokens`."""
    # Each request writes a token at least, so this queue cannot run dry.
    queue = list(islice(cycle(prompts), tokens + users))

    def serve(drafter: Drafter | None, lap: Lap) -> Iterator[Step]:
        # Its prompts come round again, so a drafter that remembered them would know the answers.
        options = {"max_rows": users, "max_new_tokens": max_new_tokens, "is_dry_run": True}
        return passes_of(job_for(lap, target, queue, drafter, **options))

    servers = {name: partial(serve, drafter) for name, drafter in drafters.items()}
    lanes = race(servers, target.device, goal=tokens)
    runs = []
    for name, lane in lanes.items():
        divergences = _divergences(target, queue, lanes[PLAIN], lane)
        runs.append(_run_of(name, users, lane, divergences))
    return runs


def _divergences(
    target: Model, queue: Sequence[list[int]], plain: Lane, lane: Lane
) -> list[Divergence]:
    plain_rounds = rounds_by_request(plain)
    found = []
    for request, rounds in rounds_by_request(lane).items():
        if request not in plain_rounds:
            continue
        text = Result(rounds).tokens
        expected = Result(plain_rounds[request]).tokens
        # The race cuts texts short, so one may be the start of the other, unless it had ended.
        if not rounds[-1].finish_reason:
            expected = expected[: len(text)]
        if not plain_rounds[request][-1].finish_reason:
            text = text[: len(expected)]
        divergence = first_divergence(target, queue[request], expected, text)
        if divergence:
            found.append(divergence)
    return found


def _run_of(method: str, users: int, lane: Lane, divergences: list[Divergence]) -> LoadRun:
    rounds = [each for each in lane.outcomes if not each.is_prefill]
    if not rounds:
        raise ValueError("every answer ended at its first token, so there is no round to time")
    records = [turn.record for each in rounds for turn in each.turns]
    total = sum(each.tokens for each in rounds)

    tokens = [0] * STRETCHES
    seconds = [0.0] * STRETCHES
    for each, its_seconds in zip(lane.outcomes, lane.seconds, strict=True):
        if not each.is_prefill:
            stretch = STRETCHES * sum(tokens) // total
            tokens[stretch] += each.tokens
            seconds[stretch] += its_seconds
    return LoadRun(
        method,
        users,
        tokens,
        seconds,
        prompt_seconds=sum(lane.seconds) - sum(seconds),
        passes=len(rounds),
        drafted=sum(record.drafted for record in records),
        examined=sum(record.examined for record in records),
        accepted=sum(record.accepted for record in records),
        divergences=divergences,
    )
