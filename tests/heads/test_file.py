"""A head's file: what it keeps, and what is refused."""

import json
import os

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import specbook as sb
from specbook.drafters.kinds import load_head
from specbook.heads.file import save_head
from specbook.heads.storage import write_file
from support import every_head, random_head, tiny_module


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@pytest.fixture
def path(target, tmp_path):
    save_head(random_head("mtp", target), tmp_path / "head.safetensors")
    return tmp_path / "head.safetensors"


def rewrite(path, tensors=None, **facts):
    with safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["facts"])
    kept = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(kept | (tensors or {}), path, {"facts": json.dumps(stored | facts)})


@every_head
def test_a_saved_head_comes_back_whole(kind, target, tmp_path):
    head = random_head(kind, target, [1, 5, 9])
    for weight in head.parameters():
        weight.copy_(weight.half())
    head.record = {"command": "specbook train-head"}
    save_head(head, tmp_path / "head")
    generator = torch.get_rng_state()
    loaded = load_head(tmp_path / "head")
    assert torch.equal(torch.get_rng_state(), generator)
    assert (loaded.kind, loaded.depth, loaded.record) == (kind, head.depth, head.record)
    inputs = (
        torch.randn(1, 6, 96 if kind == "eagle3" else 32),
        torch.randn(1, 6, 32),
        torch.tensor([1, 2]),
    )
    torch.testing.assert_close(loaded(*inputs), head(*inputs), atol=0, rtol=0)
    assert loaded.vocabulary.tolist() == [1, 5, 9]


@every_head
def test_in_8_bits_each_weight_is_within_half_a_step_of_its_row(kind, target, tmp_path):
    head = random_head(kind, target)
    matrices = {name: weight for name, weight in head.named_parameters() if weight.ndim == 2}
    for matrix in matrices.values():
        matrix[0] = 0
        matrix[1] *= 1000  # One large row must not coarsen the others.
    save_head(head, tmp_path / "head", bits=8)
    stored = load_file(tmp_path / "head")
    loaded = load_head(tmp_path / "head").state_dict()
    for name, matrix in matrices.items():
        assert stored[f"head.{name}"].dtype == torch.int8
        step = matrix.abs().amax(1, keepdim=True) / 127
        assert ((loaded[name] - matrix).abs() <= 0.501 * step).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_its_target_is_recognised_under_any_name_and_precision(dtype, path, tiny_llama):
    target = sb.load(tiny_llama[0], device="cpu", dtype=dtype, kernel="portable")
    target.name = "renamed"
    drafter = sb.MTPDrafter.load(target, str(path))
    assert sb.generate(target, [1, 2], drafter, max_new_tokens=6).drafted > 0


def with_other_layers():
    module = tiny_module()
    module.model.layers = tiny_module(seed=1).model.layers
    return module


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tiny_module(seed=1), "other weights"),
        (with_other_layers, "other weights"),
        (lambda: tiny_module(hidden_size=16), "width of 16"),
        (lambda: tiny_module(vocab_size=40), "40 tokens"),
    ],
)
def test_another_target_is_refused_on_loading_and_on_use(make, cause, path, target):
    other = sb.load(make(), device="cpu")
    with pytest.raises(ValueError, match=f"another target.*{cause}"):
        sb.MTPDrafter.load(other, path)
    with pytest.raises(ValueError, match="another target"):
        sb.generate(other, [1], sb.MTPDrafter.load(target, path))


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_is_named_as_one(kept, path, target):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="truncated"):
        sb.MTPDrafter.load(target, path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no head file"),
        (lambda path: save_file({"x": torch.ones(1)}, path), "not a specbook head"),
        (lambda path: rewrite(path, specbook="checkpoint"), "a training checkpoint"),
        (lambda path: rewrite(path, format_version=3), "format version 3"),
        (lambda path: rewrite(path, {"head.down.weight": torch.ones(2)}), "misshapen"),
        (lambda path: rewrite(path, {"scale.down.weight": torch.ones(2)}), "misshapen"),
        (lambda path: rewrite(path, {"head.mlp_gain": torch.ones(32) / 0}), "not finite"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(spoil, cause, path, target):
    spoil(path)
    with pytest.raises(ValueError, match=cause):
        sb.MTPDrafter.load(target, path)


def test_an_interrupted_write_leaves_the_old_file(path, target, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_head(random_head("mtp", target, seed=1), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_write_removes_what_a_killed_writer_left_but_not_what_a_living_one_is_writing(tmp_path):
    killed, living = (
        tmp_path / f"[a].safetensors.{pid}.unfinished" for pid in (2**30, os.getppid())
    )
    killed.touch()
    living.touch()
    write_file(tmp_path / "[a].safetensors", "shard", {}, {})
    assert list(tmp_path.glob("*.unfinished")) == [living]
