import itertools
import math

import pytest

import specbook as sb
from specbook import theory
from specbook.verify.outcomes import distribution_of

# Table 1 of Leviathan, Kalman and Matias (arXiv 2211.17192), in which guesses are free.
TABLE_1 = [
    (0.6, 2, 1.53, 1.96),
    (0.7, 3, 1.58, 2.53),
    (0.8, 2, 1.23, 2.44),
    (0.8, 5, 1.63, 3.69),
    (0.9, 2, 1.11, 2.71),
    (0.9, 10, 1.60, 6.86),
]


@pytest.mark.parametrize(("alpha", "k", "operations", "speed"), TABLE_1)
def test_the_published_table(alpha, k, operations, speed):
    assert round(theory.operations(alpha, k, 0), 2) == operations
    assert round(theory.speedup(alpha, k, 0), 2) == speed


def test_the_worked_example():
    assert theory.expected_tokens(0.7, 4) == pytest.approx(2.7731)
    assert theory.speedup(0.7, 4, 0.1) == pytest.approx(2.7731 / 1.4)
    assert theory.operations(0.7, 4, 0.1) == pytest.approx(5.4 / 2.7731)
    assert theory.best_k(0.7, 0.1) == 4


def test_the_formula_is_what_the_real_loop_gains():
    target, draft = sb.TableModel([0.5, 0.3, 0.2]), sb.TableModel([0.2, 0.3, 0.5])

    def gained(chance):
        rounds = sb.stream(target, [0], sb.ModelDrafter(draft, 2), temperature=1.0, seed=chance)
        return next(itertools.islice(rounds, 1, None)).emitted

    mean = sum(count * probability for count, probability in distribution_of(gained).items())
    assert mean == pytest.approx(theory.expected_tokens(0.7, 2), abs=1e-12)


@pytest.mark.parametrize(
    ("alpha", "k", "tokens"), [(0, 5, 1), (1, 5, 6), (0.5, 0, 1), (0, 0, 1), (1 - 2**-53, 4, 5)]
)
def test_the_ends_of_the_range(alpha, k, tokens):
    assert theory.expected_tokens(alpha, k) == pytest.approx(tokens)


@pytest.mark.parametrize(
    ("alpha", "c", "max_k", "best"),
    [(0.3, 0.4, 16, 0), (0.4, 0.4, 16, 0), (0, 0, 16, 0), (0.7, 0, 16, 16), (1, 0.5, 7, 7)],
)
def test_the_best_k_is_zero_unless_guessing_pays_and_stops_at_the_limit(alpha, c, max_k, best):
    assert theory.best_k(alpha, c, max_k) == best


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((70, 4, 0.1), "alpha"),
        ((math.nan, 4, 0.1), "alpha"),
        ((0.7, -1, 0.1), "k"),
        ((0.7, 2.5, 0.1), "k"),
        ((0.7, 4, -0.1), "c"),
    ],
)
@pytest.mark.parametrize("function", [theory.speedup, theory.operations])
def test_a_bad_argument_is_named(function, arguments, name):
    with pytest.raises(ValueError, match=f"^{name} must"):
        function(*arguments)
