"""The speed-up of a chain of k guesses, in closed form. Chapter 6 derives it.

The formulas are those of Leviathan, Kalman and Matias (arXiv 2211.17192). They assume that each
guess is accepted with probability `alpha` whatever became of the others, and that checking is free.
"""

from specbook.core.arguments import real_number, whole_number


def expected_tokens(alpha: float, k: int) -> float:
    """The tokens that a round gains on average: 1 + α + α² + ... + α^k."""
    alpha = real_number("alpha", alpha, at_most=1)
    k = whole_number("k", k, at_least=0)
    if alpha == 1:
        return k + 1.0
    return (1 - alpha ** (k + 1)) / (1 - alpha)


def speedup(alpha: float, k: int, c: float) -> float:
    """How many times faster than plain decoding, if a guess costs `c` passes of the target."""
    tokens = expected_tokens(alpha, k)
    c = real_number("c", c)
    return tokens / (1 + k * c)


def operations(alpha: float, k: int, c: float) -> float:
    """How many times plain decoding's arithmetic is done, if a guess takes `c` of a token's."""
    tokens = expected_tokens(alpha, k)
    c = real_number("c", c)
    return (k * c + k + 1) / tokens


def best_k(alpha: float, c: float, max_k: int = 16) -> int:
    """The smallest k with the highest speed-up. It is 0 when guessing does not pay."""
    max_k = whole_number("max_k", max_k, at_least=0)
    depths = range(max_k + 1)
    speedups = [speedup(alpha, k, c) for k in depths]
    best = max(speedups) - 1e-12  # So that rounding cannot break a tie.
    return next(k for k in depths if speedups[k] >= best)
