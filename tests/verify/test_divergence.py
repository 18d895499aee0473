import math

import pytest
import torch

import specbook as sb
from specbook.verify.divergence import first_divergence

NEAR_TIE = sb.TableModel([0.452, 0.448, 0.1])


def test_identical_texts():
    assert first_divergence(NEAR_TIE, [0], [0, 0], [0, 0]) is None


@pytest.mark.parametrize(
    ("got", "dtype", "verdict"),
    [
        ([0, 1, 0], torch.bfloat16, "rounding"),
        ([0, 1, 0], torch.float32, "fault"),
        ([0, 2, 0], torch.bfloat16, "fault"),
        ([0], torch.bfloat16, "fault"),
    ],
)
def test_a_difference_is_reported_with_its_margin_and_a_verdict(got, dtype, verdict):
    divergence = first_divergence(NEAR_TIE, [0], [0, 0, 0], got, dtype)
    assert (divergence.index, divergence.verdict) == (1, verdict)
    assert divergence.margin == pytest.approx(math.log(0.452 / 0.448))


def test_a_tie_that_a_penalty_makes_is_rounding():
    target = sb.TableModel([0.5, 0.25, 0.25])  # Twice the logarithm of 0.5 is that of 0.25.
    sampling = sb.Sampling(repetition_penalty=2.0)
    assert first_divergence(target, [0], [0], [1]).verdict == "fault"
    assert first_divergence(target, [0], [0], [1], sampling=sampling).verdict == "rounding"
