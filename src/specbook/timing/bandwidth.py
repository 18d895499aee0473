"""How fast this machine can fetch from memory, measured as in chapter 3."""

from functools import partial

import torch

from specbook.timing.racer import compare


def measured_bandwidth(device: torch.device, repeats: int = 5) -> float:
    """Bytes a second, in the best of several readings of far more than any cache holds."""
    large = torch.ones(2**14, 2**13, device=device)
    works = {
        "sum": partial(torch.sum, large),
        "product": partial(torch.mv, large, large[0].clone()),
    }
    timings = compare(works, device, repeats)
    fastest = min(min(seconds) for seconds in timings.values())
    return large.nbytes / fastest
