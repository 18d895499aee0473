"""From logits to the distribution that a token is drawn from. Chapter 1 builds each step.

It knows nothing of drafts: target and draft logits go through the same function.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from specbook.core.arguments import as_list, real_number, whole_number
from specbook.core.processors import LogitsProcessor, is_stateless, unused_copy

BAD_LOGITS = (
    "the model returned NaN or infinite logits: its weights are damaged, or it overflows "
    "at this precision (try dtype=torch.float32)"
)


@dataclass(frozen=True)
class Sampling:
    """The sampling settings of one call. Temperature 0 is greedy decoding."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    min_p: float | None = None
    logits_processor: LogitsProcessor | Iterable[LogitsProcessor] | None = None

    def __post_init__(self) -> None:
        real_number("temperature", self.temperature)
        real_number("repetition_penalty", self.repetition_penalty, zero_allowed=False)
        if self.top_k is not None:
            whole_number("top_k", self.top_k, at_least=1)
        if self.top_p is not None:
            real_number("top_p", self.top_p, zero_allowed=False, at_most=1)
        if self.min_p is not None:
            real_number("min_p", self.min_p, at_most=1)
        if self.logits_processor is not None:
            processors = tuple(as_list(self.logits_processor))
            if not all(callable(processor) for processor in processors):
                raise ValueError(
                    "logits_processor must be a function of (input_ids, scores), or a list"
                )
            # Kept as a tuple, because an iterator could be read only once.
            object.__setattr__(self, "logits_processor", processors)

    @property
    def greedy(self) -> bool:
        return self.temperature == 0

    @property
    def processors(self) -> list[LogitsProcessor]:
        return as_list(self.logits_processor)

    @property
    def stateless_processors(self) -> list[LogitsProcessor]:
        """Those that a draft may consult."""
        return [processor for processor in self.processors if is_stateless(processor)]

    @property
    def keeps_state(self) -> bool:
        """Whether a processor may keep state, so that two texts must not share these settings."""
        return len(self.stateless_processors) < len(self.processors)

    @property
    def reads_history(self) -> bool:
        """Whether the probabilities depend on the text so far, and not on the logits alone."""
        return self.repetition_penalty != 1 or bool(self.logits_processor)

    def with_unused_processors(self) -> "Sampling":
        """These settings for one text among several, each of which needs its own state."""
        if not self.keeps_state:
            return self
        return replace(self, logits_processor=[unused_copy(each) for each in self.processors])

    def probs(self, logits: Tensor, history: Sequence[int] = ()) -> Tensor:
        """Turn `logits` [vocab] for the token after `history` into probabilities [vocab]."""
        logits = self.processed(usable(logits), history, self.processors)
        if self.logits_processor and not math.isfinite(logits.max()):
            raise ValueError("logits_processor left no token allowed, or gave NaN or +inf")
        if self.greedy:
            return one_hot(int(logits.argmax()), like=logits)
        return self.shaped(logits)

    def processed(
        self, logits: Tensor, history: Sequence[int], processors: Sequence[LogitsProcessor]
    ) -> Tensor:
        """The steps that depend on the text so far: from `logits` [vocab] to new logits."""
        if self.repetition_penalty != 1:
            logits = penalise(logits, history, self.repetition_penalty)
        for processor in processors:
            ids = torch.tensor([history], dtype=torch.long, device=logits.device)
            scores = processor(ids, logits[None].clone())  # Some change their argument.
            if not isinstance(scores, Tensor) or scores.shape != (1, len(logits)):
                raise ValueError(f"logits_processor must return scores of shape [1, {len(logits)}]")
            logits = scores[0].to(logits)
        return logits

    def for_guess(self, logits: Tensor, history: Sequence[int]) -> Tensor:
        """What to draw a guess from, given a draft's `processed` logits [vocab] after `history`."""
        return self.shaped(logits)

    def shaped(self, logits: Tensor) -> Tensor:
        """Temperature and the cuts of the tail: from `logits` [..., vocab] to probabilities."""
        probs = soften(widened(logits), self.temperature)
        if self.top_k is not None:
            probs = keep_top_k(probs, self.top_k)
        if self.top_p is not None and self.top_p < 1:
            probs = keep_top_p(probs, self.top_p)
        if self.min_p:
            probs = keep_min_p(probs, self.min_p)
        return probs


def usable(logits: Tensor) -> Tensor:
    """Return `logits` [vocab] in at least float32, or raise if they define no distribution."""
    if not math.isfinite(logits.max()):  # A single NaN makes the maximum NaN.
        raise FloatingPointError(BAD_LOGITS)
    return widened(logits)


def widened(logits: Tensor) -> Tensor:
    """`logits` [..., vocab] in at least float32: 16 bits would round small probabilities to 0."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def one_hot(token: int, like: Tensor) -> Tensor:
    """The distribution [vocab] that is certain of `token`, shaped and placed `like` another."""
    probs = torch.zeros_like(like)
    probs[token].fill_(1)
    return probs


def penalise(logits: Tensor, history: Sequence[int], penalty: float) -> Tensor:
    """Lower the `logits` [vocab] of the tokens in `history`, once each."""
    seen = torch.tensor(list(set(history)), dtype=torch.long, device=logits.device)
    scores = logits[seen]
    lowered = torch.where(scores > 0, scores / penalty, scores * penalty)
    return logits.index_put((seen,), lowered)


def soften(logits: Tensor, temperature: float) -> Tensor:
    """The softmax of `logits` [..., vocab] divided by `temperature`."""
    # Shifted and bounded, so that a temperature near 0 cannot overflow.
    temperature = max(temperature, torch.finfo(logits.dtype).tiny)
    shifted = logits - logits.amax(-1, keepdim=True)
    return (shifted / temperature).softmax(-1)


def keep_top_k(probs: Tensor, k: int) -> Tensor:
    """Keep the `k` likeliest of `probs` [..., vocab], and any that tie with the last of them."""
    cutoff = probs.topk(min(k, probs.shape[-1])).values[..., -1:]
    kept = probs * (probs >= cutoff)
    return kept / kept.sum(-1, keepdim=True)


def keep_top_p(probs: Tensor, top_p: float) -> Tensor:
    """Keep the fewest of `probs` [..., vocab] that together reach `top_p`."""
    ranked, order = probs.sort(descending=True, stable=True)
    mass_before = ranked.cumsum(-1) - ranked
    needed = mass_before < top_p * (1 - 1e-6)  # So 0.5 + 0.3 reaches 0.8 despite rounding.
    needed[..., 0].fill_(True)
    kept = torch.zeros_like(probs).scatter(-1, order, ranked * needed)
    return kept / kept.sum(-1, keepdim=True)


def keep_min_p(probs: Tensor, min_p: float) -> Tensor:
    """Keep those of `probs` [..., vocab] that are at least `min_p` times the highest."""
    cutoff = min_p * probs.amax(-1, keepdim=True)
    kept = probs * (probs >= cutoff)
    return kept / kept.sum(-1, keepdim=True)
