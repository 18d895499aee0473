"""Quantised weights and inputs whose product is a whole number that float32 holds exactly."""

import torch

from specbook.backends.quantised import BLOCK, QuantisedWeight


def whole_weight(format, outputs, inputs, codes=None):
    """Random codes, unless they are all given as one number. Every scale is a whole number."""
    generator = torch.Generator().manual_seed(outputs)

    def draw(low, high, share, dtype):
        shape = (outputs, inputs // share)
        if codes is not None:  # Extreme codes leave no room for a scale.
            return torch.ones(shape, dtype=dtype)
        return torch.randint(low, high, shape, generator=generator).to(dtype)

    parts = {
        "codes": draw(0, 2**format.bits, 1, torch.uint8),
        "scales": draw(-2, 3, format.span, torch.float16),
    }
    if codes is not None:
        parts["codes"] *= codes
    if format.has_groups:
        parts["group_scales"] = draw(-8, 16, format.group, torch.int8)
    if format.has_minimum:
        parts["minimums"] = draw(-2, 3, format.span, torch.float16)
    if format.has_minimum and format.has_groups:
        parts["group_minimums"] = draw(0, 64, format.group, torch.int8)
    return QuantisedWeight(format, **parts)


def whole_inputs(tokens, inputs):
    """Each block reaches 127, so rounding it to 8 bits changes nothing."""
    generator = torch.Generator().manual_seed(tokens)
    x = torch.randint(-127, 128, (tokens, inputs), generator=generator)
    x[:, 5::BLOCK] = -127
    return x.float()


def extreme_inputs(inputs):
    return torch.tensor([[127.0], [-127.0]]).repeat(1, inputs)


def integer_product(x, weight):
    """The reference, in 64-bit integers from the stored parts."""
    format = weight.format

    def spread(part, share):
        return 1 if part is None else part.long().repeat_interleave(share, dim=1)

    values = weight.codes.long() - format.zero
    values *= spread(weight.scales, format.span) * spread(weight.group_scales, format.group)
    if format.has_minimum:
        values += spread(weight.minimums, format.span) * spread(weight.group_minimums, format.group)
    return x.long() @ values.T
