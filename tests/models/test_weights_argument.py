"""`weights=` reaches the placement and the memory check, or is refused."""

import pytest
import torch

import specbook as sb
from models.gguf_writing import write_model
from specbook.models import placement
from support import saved, tiny_module


@pytest.fixture
def checked(monkeypatch):
    """A function that gives the placement whose memory `load` checks."""
    placements = []
    monkeypatch.setattr(placement.Placement, "fits", lambda self, _: placements.append(self))

    def checked(source, weights):
        with pytest.raises(MemoryError):
            sb.load(source, weights=weights)
        return placements[-1]

    return checked


@pytest.fixture
def with_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)


@pytest.mark.usefixtures("with_a_gpu")
@pytest.mark.parametrize(("weights", "size"), [("int8", 1.0625), ("int4", 0.5625)])
def test_rounding_takes_the_cpu_and_needs_less_memory(weights, size, tiny_llama, checked):
    chosen = checked(tiny_llama[0], weights)
    assert (chosen.device.type, chosen.kernel, chosen.weights) == ("cpu", "tuned", weights)
    assert chosen.bytes_per_weight == size


def test_the_adapter_needs_room_for_float32_first(tmp_path, checked):
    saved(tiny_module("gpt2"), tmp_path)
    chosen = checked(tmp_path, "int4")
    assert (chosen.weights, chosen.bytes_per_weight) == ("int4", 4)


def test_a_gguf_file_is_rounded_only_if_it_is_not_already(tmp_path, checked):
    write_model(tmp_path / "wide.gguf", kind="F16")
    assert checked(tmp_path / "wide.gguf", "int4").weights == "int4"
    write_model(tmp_path / "narrow.gguf", kind="Q8_0")
    with pytest.raises(ValueError, match="quantised already"):
        sb.load(tmp_path / "narrow.gguf", weights="int4")


@pytest.mark.usefixtures("with_a_gpu")
@pytest.mark.parametrize(
    "options", [{"device": "cuda"}, {"kernel": "portable"}, {"dtype": "bfloat16"}]
)
def test_rounding_needs_the_tuned_kernel(options, tiny_llama):
    with pytest.raises(ValueError, match="weights='int8' needs the tuned kernel"):
        sb.load(tiny_llama[0], weights="int8", **options)


def test_a_model_object_is_never_rounded():
    with pytest.raises(ValueError, match="not a model object"):
        sb.load(tiny_module(), weights="int8")


@pytest.mark.parametrize("weights", ["int2", "", 8, False, torch.int8, ["int8"]])
def test_other_values_are_refused(weights, tiny_llama):
    with pytest.raises(ValueError, match="weights must be 'int8', 'int4' or None"):
        sb.load(tiny_llama[0], weights=weights)
