"""Unpacking gives the stored values, to the bit. The oracle is the `gguf` package."""

import gguf
import numpy as np
import pytest
import torch

from specbook.backends.quantised import FORMATS, QuantisedWeight, widened
from specbook.models.gguf_blocks import can_unpack, unpack


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Some random scales are not numbers.
@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("kind", [*FORMATS, "F32", "F16", "BF16", "Q2_K", "Q3_K", "IQ4_NL"])
def test_random_bytes_mean_what_they_mean_to_llama_cpp(kind, blocks):
    stored_as = gguf.GGMLQuantizationType[kind]
    _, block_bytes = gguf.GGML_QUANT_SIZES[stored_as]
    stored = np.random.default_rng(0).integers(256, size=(64, blocks * block_bytes), dtype=np.uint8)
    wanted = torch.from_numpy(gguf.dequantize(stored.copy(), stored_as))

    weight = unpack(stored, kind)
    got = widened(weight).float()
    assert can_unpack(kind)
    assert isinstance(weight, QuantisedWeight) == (kind in FORMATS)
    assert torch.equal(got.isnan(), wanted.isnan())
    assert torch.equal(got.nan_to_num().view(torch.int32), wanted.nan_to_num().view(torch.int32))


@pytest.mark.parametrize("kind", FORMATS)
def test_each_part_has_the_type_that_the_kernel_expects(kind):
    _, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    weight = unpack(np.full((2, 2 * block_bytes), 255, np.uint8), kind)
    assert weight.codes.max().item() < 2 ** FORMATS[kind].bits
    types = {"codes": torch.uint8, "scales": torch.float16, "minimums": torch.float16}
    for name, part in weight.tensors().items():
        assert part.dtype == types.get(name, torch.int8)
        assert part.is_contiguous()
