"""From a caller's arguments to work that the loop can run. Every argument is checked here."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from specbook.api.prompt import Prompt, encode
from specbook.core.acceptance import Rule, accept_greedy, accept_sampled
from specbook.core.arguments import token_id, whole_number
from specbook.core.cache import Cache
from specbook.core.chance import Chance, SeededChance
from specbook.core.drafter import Drafter, NoDrafter
from specbook.core.model import Model
from specbook.core.row import Call, Row
from specbook.core.sampling import Sampling
from specbook.core.stopping import Stopper

EndTokens = int | Sequence[int] | Literal["model"] | None


class Job(NamedTuple):
    """A call, its drafter, and the texts that it is to write. No pass has been run yet."""

    call: Call
    drafter: Drafter
    prompts: list[list[int]]
    limits: list[int]
    seed: int | Chance | None
    end_tokens: set[int]
    stop_strings: list[str]

    def row(self, request: int, index: int) -> Row:
        """Start on prompt number `request`, in row `index` of the call's caches."""
        chance = self.seed
        if not isinstance(chance, Chance):
            chance = SeededChance(None if chance is None else chance + request)
        tokenizer = self.call.target.tokenizer
        stopper = Stopper(self.limits[request], self.end_tokens, self.stop_strings, tokenizer)
        return Row(self.call, index, list(self.prompts[request]), chance, stopper)


def make_job(
    target: Model,
    prompts: Sequence[Prompt],
    drafter: Drafter | None = None,
    *,
    max_rows: int = 1,
    max_new_tokens: int = 96,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    seed: int | Chance | None = None,
    stop: str | Sequence[str] = (),
    eos_token_id: EndTokens = "model",
    rule: Rule | None = None,
) -> Job:
    """`generate` and `generate_batch` explain the arguments."""
    if not isinstance(target, Model):
        raise ValueError(f"target must be a model from sb.load(...), not {type(target).__name__}")
    drafter = NoDrafter() if drafter is None else drafter
    if not isinstance(drafter, Drafter):
        kind = type(drafter).__name__
        raise ValueError(f"drafter must be a Drafter, such as sb.ModelDrafter(model), not {kind}")
    sampling = Sampling(temperature, top_k, top_p, repetition_penalty)
    # A penalty needs each node's history, and so needs the host to know the guesses.
    on_device = target.stays_on_device and rule is None and repetition_penalty == 1
    if rule is None:
        rule = accept_greedy if sampling.greedy else accept_sampled
    if not callable(rule):
        raise ValueError(f"rule must be a function of (draft, target_probs, chance), not {rule!r}")
    if not (seed is None or isinstance(seed, Chance)):
        seed = whole_number("seed", seed, at_least=0)
    limit = whole_number("max_new_tokens", max_new_tokens, at_least=0)
    rows = max(min(whole_number("max_rows", max_rows, at_least=1), len(prompts)), 1)
    ends, stops = _end_tokens(target, eos_token_id), _stop_strings(target, stop)
    encoded = _encoded(target, prompts)
    if rows > 1:
        target.check_trees()
    drafter.check(target)

    limits = [min(limit, target.context_length - len(tokens)) for tokens in encoded]
    longest = min(max(map(len, encoded), default=1) + limit, target.context_length)
    call = Call(target, Cache(longest + drafter.max_nodes, rows), sampling, rule, on_device)
    return Job(call, drafter, encoded, limits, seed, ends, stops)


def _encoded(target: Model, prompts: Sequence[Prompt]) -> list[list[int]]:
    encoded: list[list[int]] = []
    try:
        for prompt in prompts:
            encoded.append(encode(target, prompt))
    except ValueError as error:
        if len(prompts) == 1:
            raise
        raise ValueError(f"prompts[{len(encoded)}]: {error}") from error
    return encoded


def _end_tokens(target: Model, given: EndTokens) -> set[int]:
    if given is None:
        return set()
    if isinstance(given, str) and given == "model":
        return set(target.eos_token_ids)
    return {token_id("eos_token_id", token, target.vocab_size) for token in _as_list(given)}


def _stop_strings(target: Model, given: str | Sequence[str] | None) -> list[str]:
    stops = []
    for stop in [] if given is None else _as_list(given):
        if not isinstance(stop, str) or not stop:
            raise ValueError(f"stop must hold strings that are not empty, not {stop!r}")
        stops.append(stop)
    if stops and target.tokenizer is None:
        raise ValueError(f"stop needs text, but {target.name} has no tokenizer")
    return stops


def _as_list(given: object) -> list[object]:
    """One value, or several, as a list."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
