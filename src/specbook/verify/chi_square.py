"""Evidence by sampling, for models too large to enumerate: Pearson's chi-square test.

Short texts from the real loop are counted, and compared with probabilities from plain, uncached
passes of the target. It can expose a fault. It cannot prove that there is none.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from specbook.api.generate import generate
from specbook.api.prompt import Prompt, encode
from specbook.core import Drafter, Model, Rule, Sampling
from specbook.core.arguments import whole_number
from specbook.verify.exactness import Text

FEWEST_EXPECTED = 5
"""The test's approximation fails for rarer texts, so they are pooled."""
SIGNIFICANCE = 0.001


@dataclass(frozen=True, repr=False)
class ChiSquare:
    """What `chi_square_test` found. It is true if the counts are consistent with the target.

    Attributes:
        expected, observed: Counts for each bin. A bin is the texts that start with its key and
            have no longer key of their own.
        impossible: How many samples took a step to which the target gives no probability.
    """

    expected: dict[Text, float]
    observed: dict[Text, int]
    impossible: int

    @property
    def statistic(self) -> float:
        return sum((self.observed[key] - n) ** 2 / n for key, n in self.expected.items())

    @property
    def p_value(self) -> float:
        """How often an exact method would give counts at least this far from the expected ones."""
        if self.impossible:
            return 0.0

        from scipy.stats import chi2  # Late, because SciPy is slow to import.

        return float(chi2.sf(self.statistic, df=len(self.expected) - 1))

    def __bool__(self) -> bool:
        return self.p_value >= SIGNIFICANCE

    def __repr__(self) -> str:
        verdict = "Consistent with the target" if self else "NOT the target's distribution"
        samples = sum(self.observed.values())
        if self.impossible:
            return f"{verdict}: it could not have written {self.impossible} of {samples} texts."
        return (
            f"{verdict}: chi-square {self.statistic:.1f} over {len(self.expected)} bins, "
            f"p-value {self.p_value:.2g}, from {samples} texts."
        )


def chi_square_test(
    target: Model,
    prompt: Prompt,
    drafter: Drafter | None = None,
    rule: Rule | None = None,
    *,
    seeds: int | Iterable[int] = 500,
    tokens: int = 3,
    sampling: Sampling = Sampling(temperature=1.0),  # noqa: B008 (it is frozen)
) -> ChiSquare:
    """Sample texts of `tokens` tokens, and test their counts against `target`'s probabilities.

    `seeds` is how many texts to sample, or the seed of each. The first token of a text comes from
    the prefill and the last is never guessed, so it takes three to test a guess.
    """
    whole_number("tokens", tokens, at_least=3)
    if sampling.greedy:
        raise ValueError("sampling is greedy, so there is only one text: compare tokens instead")
    if sampling.keeps_state:
        raise ValueError(
            "the expected counts come from many texts at once, so a logits processor must keep no "
            "state: if it keeps none, wrap it in sb.Stateless"
        )
    if target.dtype.itemsize < 4 and (sampling.top_k or sampling.top_p or sampling.min_p):
        raise ValueError(
            "in 16 bits, rounding moves tokens across the cut of top-k, top-p or min-p, which "
            "would look like a fault: leave them out of sampling, or load the target in float32"
        )
    if not isinstance(seeds, Iterable):
        seeds = range(whole_number("seeds", seeds, at_least=2 * FEWEST_EXPECTED))
    ids = encode(target, prompt)
    if len(ids) + tokens > target.context_length:
        raise ValueError(f"prompt leaves no room for {tokens} tokens in the target's context")
    options: dict[str, Any] = vars(sampling) | {
        "max_new_tokens": tokens,
        "eos_token_id": None,
        "rule": rule,
    }
    texts = [tuple(generate(target, ids, drafter, seed=seed, **options).tokens) for seed in seeds]

    expected, impossible = _bins(target, ids, texts, tokens, sampling)
    starts = {key[:1] for key in expected}
    guessed_parts = {key[: tokens - 1] for key in expected}
    if len(guessed_parts) == len(starts) and not impossible:
        raise ValueError(
            f"{len(texts)} texts are too few to count second tokens, so no guess would be tested: "
            "use more seeds, or a prompt with a few likely continuations"
        )
    observed = Counter(_bin_of(text, expected) for text in texts)
    return ChiSquare(expected, {key: observed[key] for key in expected}, impossible)


@torch.inference_mode()
def _bins(
    target: Model, prompt: list[int], texts: list[Text], tokens: int, sampling: Sampling
) -> tuple[dict[Text, float], int]:
    """Expected counts, chosen without looking at `texts`, and how many of those are impossible."""
    impossible = 0

    def split(start: Text, count: float) -> dict[Text, float]:
        nonlocal impossible
        if len(start) == tokens:
            return {start: count}
        history = [*prompt, *start]
        logits = target.forward(history, scored=1).logits[0]
        probs = sampling.probs(logits, history).cpu()
        following = [text[len(start)] for text in texts if text[: len(start)] == start]
        impossible += int((probs[following] == 0).sum())

        counts = (count * probs.double()).sort(descending=True)
        common = int((counts.values >= FEWEST_EXPECTED).sum())
        if 0 < counts.values[common:].sum() < FEWEST_EXPECTED:
            common = max(common - 1, 0)  # Too few are left for a bin, so one more joins them.
        rest = float(counts.values[common:].sum())
        bins = {start: rest} if rest else {}
        for token, share in zip(counts.indices[:common], counts.values[:common], strict=True):
            bins |= split((*start, int(token)), float(share))
        return bins

    return split((), len(texts)), impossible


def _bin_of(text: Text, bins: dict[Text, float]) -> Text:
    """The longest key that `text` starts with. An impossible text has none, and joins the first."""
    for end in range(len(text), -1, -1):
        if text[:end] in bins:
            return text[:end]
    return next(iter(bins))
