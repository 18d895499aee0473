"""A GGUF file loads as the model that it holds, or is refused in one line."""

import struct
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

import specbook as sb
from models.gguf_writing import wide_module, write_file, write_model
from specbook.backends.quantised import QuantisedWeight
from specbook.models import placement
from specbook.models.checkpoint import Checkpoint
from specbook.models.load import open_checkpoint
from support import byte_tokenizer, greedy, oracle_logits, saved

TEXT = [3, 141, 59, 26, 5, 35, 89, 79, 32, 38, 46, 26]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def load(source, **options):
    return sb.load(source, device="cpu", kernel="portable", **options)


def assert_same_logits(model, oracle):
    logits = model.forward(TEXT).logits
    torch.testing.assert_close(logits, oracle_logits(oracle, TEXT), atol=2e-3, rtol=0)


def assert_refused(source, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        load(source)
    assert "\n" not in str(raised.value)
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize(
    ("model_type", "config", "settings"),
    [
        ("llama", {}, {}),
        ("llama", {"tie_word_embeddings": True, "rope_theta": 500.0, "rms_norm_eps": 0.01}, {}),
        ("llama", {"head_dim": 32}, {"ARCH.rope.dimension_count": 32}),
        (
            "llama",
            {"num_key_value_heads": 4},
            {"ARCH.attention.head_count_kv": None, "ARCH.rope.freq_base": None},
        ),
        (
            "llama",
            {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
            {"ARCH.rope.scaling.type": "linear", "ARCH.rope.scaling.factor": 4.0},
        ),
        ("llama", {}, {"ARCH.rope.scaling.type": "none", "ARCH.rope.scaling.factor": 4.0}),
        ("mistral", {"sliding_window": 4}, {"ARCH.attention.sliding_window": 4}),
        ("qwen2", {}, {"ARCH.attention.sliding_window": 64}),
        ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}, {}),
    ],
)
def test_each_family_gives_the_logits_of_transformers(model_type, config, settings, path):
    oracle = write_model(path, wide_module(model_type, **config), settings=settings)
    assert_same_logits(load(path), oracle)


def test_llama_3s_scaling_is_read_from_its_tensor(path):
    rope = {
        "rope_type": "llama3",
        "rope_theta": 100.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    }
    module = wide_module(rope_parameters=rope)
    unscaled = 100.0 ** -(torch.arange(8) / 8)
    slowdowns = (unscaled / module.model.rotary_emb.inv_freq).numpy()
    oracle = write_model(path, module, tensors={"rope_freqs.weight": (slowdowns, Type.F32)})
    model = load(path)
    assert_same_logits(model, oracle)
    assert model.context_length == 64


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q5_1", "MXFP4"])
def test_stored_values_are_kept_and_widening_is_said_once(kind, path, caplog):
    oracle = write_model(path, kind=kind)
    assert_same_logits(load(path), oracle)
    said = [message for message in caplog.messages if f"{kind} weights" in message]
    assert len(said) == (kind not in ("F16", "BF16"))


@pytest.mark.parametrize(("kind", "is_said"), [("Q4_0", False), ("MXFP4", True)])
def test_the_tuned_kernel_widens_only_the_types_that_it_lacks(kind, is_said, path, caplog):
    write_model(path, kind=kind)
    assert sb.load(path, device="cpu").kernel == "tuned"
    assert ("widened" in caplog.text) == is_said
    weight = open_checkpoint(path).read("model.layers.1.self_attn.k_proj.weight")
    assert isinstance(weight, QuantisedWeight) != is_said


@pytest.mark.parametrize(
    ("kind", "kernel", "size"),
    [("Q4_0", "tuned", 0.5625), ("Q8_0", None, 1.0625), ("MXFP4", "tuned", 4), ("F16", None, 2)],
)
def test_the_memory_check_counts_what_the_kernel_keeps(kind, kernel, size, path, monkeypatch):
    write_model(path, kind=kind)
    checked = []
    monkeypatch.setattr(placement.Placement, "fits", lambda self, _: checked.append(self))
    with pytest.raises(MemoryError):
        sb.load(path, device="cpu", kernel=kernel)
    assert checked[-1].bytes_per_weight == pytest.approx(size, abs=0.02)
    with pytest.raises(MemoryError):
        load(path, dtype="float16")
    assert checked[-1].bytes_per_weight == 2


@pytest.mark.parametrize("name", ["sha256-0a1b", "blobs/sha256-0a1b", "My Model.GGUF", "m.bin"])
def test_a_file_is_known_by_its_content_and_named_without_its_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blobs").mkdir()
    oracle = write_model(tmp_path / name)
    model = load(name)
    assert_same_logits(model, oracle)
    assert model.name == name.removeprefix("blobs/")


def test_it_drafts_for_safetensors_and_the_reverse(path, tmp_path):
    folder = tmp_path / "folder"
    folder_oracle = saved(wide_module(), folder)
    byte_tokenizer().save_pretrained(folder)
    file_oracle = write_model(path, kind="Q8_0")
    for target, draft, oracle in [(path, folder, file_oracle), (folder, path, folder_oracle)]:
        drafter = sb.ModelDrafter(load(draft))
        result = sb.generate(load(target), TEXT, drafter, max_new_tokens=8)
        assert list(result.tokens) == greedy(oracle, TEXT, 8)
        assert result.drafted


def test_a_split_model_loads_from_any_part_and_misses_none(path, tmp_path):
    oracle = write_model(path, split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    assert_same_logits(load(first), oracle)
    assert_same_logits(load(third), oracle)
    second.unlink()
    assert_refused(first, f"{second.name} is missing")
    assert_refused(first.rename(path), "llama-gguf-split --merge")


VECTOR = (np.ones(64, np.float32), Type.F32)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architecture": "gemma3"}, "architecture 'gemma3'"),
        ({"architecture": "clip"}, "mmproj"),
        ({"architecture": "eagle3"}, "EAGLE-3 head"),
        ({"settings": {"general.type": "adapter"}}, "LoRA"),
        ({"settings": {"ARCH.expert_count": 8}}, "mixture of experts"),
        ({"settings": {"ARCH.pooling_type": 3}}, "embeddings"),
        ({"settings": {"ARCH.rope.scaling.type": "yarn"}}, "yarn"),
        ({"settings": {"ARCH.rope.dimension_count": 8}}, "part of each head"),
        ({"settings": {"ARCH.attention.head_count": 0}}, "positive number as .*head_count"),
        ({"settings": {"ARCH.attention.head_count": [4, 2]}}, "positive number as .*head_count"),
        ({"settings": {"ARCH.block_count": 2**30}}, "lacks the weights"),
        ({"settings": {"ARCH.block_count": 1}}, "would ignore, such as 'blk.1."),
        ({"settings": {"ARCH.feed_forward_length": 32}}, "misshapen .* blk.0.ffn_gate.weight"),
        ({"architecture": "qwen2", "settings": {"ARCH.attention.sliding_window": 4}}, "window"),
        ({"tensors": {"blk.0.attn_q.bias": VECTOR}}, "would ignore, such as 'blk.0.attn_q.bias'"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "missing .* blk.1.ffn_up.weight"),
        ({"tensors": {"output_norm.weight": (np.ones(64, np.int32), Type.I32)}}, "as I32"),
        ({"endianess": gguf.GGUFEndian.BIG}, "another kind of processor"),
    ],
)
def test_what_our_pass_would_misread_is_refused_by_name(changes, cause, path):
    write_model(path, **changes)
    assert_refused(path, f"model.gguf .*{cause}")


def test_a_file_that_is_cut_anywhere_says_so(path):
    write_model(path)
    whole = path.read_bytes()
    for length in [4, 10, 24, 100, 1000, 3000, 4000, len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert_refused(path, "^model.gguf is cut short")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of mapped files")
@pytest.mark.parametrize("length", [100, 3000, -1])
def test_an_error_that_is_kept_does_not_hold_the_file_that_must_be_replaced(length, path):
    write_model(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match="download it again") as kept:
        load(path)
    assert kept.value.__cause__
    assert str(path) not in Path("/proc/self/maps").read_text()


def header(tensors, settings, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, settings)


def a_list(item_type, count):
    return header(0, 1) + struct.pack("<Q1sIIQ", 1, b"k", 9, item_type, count)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "is not a GGUF file"),
        (header(0, 0, version=99), "version 99"),
        (header(2**60, 0), f"claims {2**60} tensors"),
        (header(0, 2**60), f"claims {2**60} settings"),
        (header(0, 1) + struct.pack("<Q", 2**64 - 1), "cut short or damaged"),
        (a_list(8, 2**60), "items in a list"),
        (a_list(0, 2**20), "cut short or damaged"),
        (a_list(9, 1), "list of lists"),
        (header(1, 0) + struct.pack("<Q1sIQIQ", 1, b"t", 1, 2**62, 0, 0), "cut short or damaged"),
        (header(1, 0) + struct.pack("<Q1sIQIQ", 1, b"t", 1, 1, 0, 2**64 - 1), "overflow"),
        (header(1, 0) + struct.pack("<Q1sIQIQ", 1, b"t", 1, 1, 999, 0), "999.* not a valid"),
    ],
)
def test_a_foreign_or_damaged_file_gets_one_line(content, cause, path):
    path.write_bytes(content + bytes(256) if content else content)
    assert_refused(path, f"model.gguf .*{cause}")


def test_a_file_with_only_a_vocabulary_is_refused(path):
    write_file(path, {"ARCH.block_count": 2})
    assert_refused(path, "lacks the weights")


def test_a_missing_file_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a" / "b").mkdir(parents=True)
    for source in ("gone.gguf", "a/gone.gguf", "a/b/gone.gguf", tmp_path / "gone.gguf"):
        assert_refused(source, "^there is no file .*gone.gguf'$")


def test_a_folder_of_gguf_files_lists_them(tmp_path):
    for name in ("b-Q8_0.gguf", "a-Q4_0.gguf", "config.json"):
        (tmp_path / name).touch()
    assert_refused(tmp_path, "only GGUF files.*: a-Q4_0.gguf, b-Q8_0.gguf$")


def test_what_needs_the_original_files_says_so(path):
    write_model(path)
    with pytest.raises(ValueError, match="needs a Hub id or a folder"):
        Checkpoint(path)
