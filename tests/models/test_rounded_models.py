"""Models in 8 and 4 bits: what is rounded, and that no drafter changes their text."""

import pytest
import torch

import specbook as sb
from models.gguf_writing import wide_module, write_model
from specbook.backends import backend
from specbook.backends.quantised import Q4_0, Q8_0, rounded
from specbook.cli import main
from specbook.heads.identity import Identity
from specbook.heads.runner import HeadRunner
from specbook.models.rounding import for_drafting
from specbook.verify.divergence import first_divergence
from support import byte_tokenizer, oracle_logits, random_head, saved

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6]
QUIET = {"initializer_range": 0.05}
"""Weights as small as a trained model's, so that the layers do not magnify every rounding."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    module = wide_module(**QUIET, max_position_embeddings=128)
    module.lm_head.weight.data *= 16  # A draft that is sure of nothing would offer nothing.
    saved(module, folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def any_size_is_rounded(monkeypatch):
    monkeypatch.setattr(backend, "CACHED_BYTES", 0)


def formats(linear):
    return [part.format_name for part in linear.parts]


def distance(got, wanted):
    return float((got - wanted).norm() / wanted.norm())


@pytest.mark.parametrize(("format", "steps"), [(Q8_0, 127), (Q4_0, 8)])
def test_a_weight_moves_by_at_most_half_a_step_or_a_whole_one_at_the_edge(format, steps):
    weight = torch.randn(300, 64)
    step = weight.view(-1, 32).abs().amax(1, keepdim=True) / steps
    errors = (rounded(weight, format).widened() - weight).view(-1, 32).abs() / step
    assert errors.max() <= 1.01
    assert (errors <= 0.57).float().mean() > 0.99


def test_the_target_is_never_rounded_unless_asked(folder, any_size_is_rounded):
    model = sb.load(folder, device="cpu")
    before = model.forward(PROMPT).logits
    sb.generate(model, PROMPT, sb.auto_drafter(sb.load(folder, device="cpu"), model))
    assert model.quantisation is None
    assert formats(model.output) == formats(model.blocks[0].down) == ["bfloat16"]
    assert torch.equal(model.forward(PROMPT).logits, before)


@pytest.mark.parametrize(
    ("weights", "name", "error"), [("int8", "Q8_0", 0.03), ("int4", "Q4_0", 0.3)]
)
def test_rounding_keeps_the_output_layer_in_8_bits(weights, name, error, folder):
    wide = sb.load(folder, device="cpu")
    model = sb.load(folder, weights=weights)
    assert model.quantisation == name
    assert (formats(model.blocks[0].down), formats(model.output)) == ([name], ["Q8_0"])
    assert model.weight_bytes < 0.54 * wide.weight_bytes
    assert 0 < distance(model.forward(PROMPT).logits, wide.forward(PROMPT).logits) < error


def test_the_adapters_layers_are_rounded_too(tmp_path):
    oracle = saved(wide_module("gpt2", **QUIET), tmp_path)
    model = sb.load(tmp_path, weights="int8")
    assert formats(model.module.lm_head) == ["Q8_0"]
    assert distance(model.forward(PROMPT).logits, oracle_logits(oracle, PROMPT)) < 0.03


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_1"])
def test_a_gguf_file_runs_in_its_own_format(kind, tmp_path):
    oracle = write_model(tmp_path / "model.gguf", wide_module(**QUIET), kind)
    model = sb.load(tmp_path / "model.gguf", device="cpu")
    assert (model.quantisation, formats(model.blocks[0].qkv)) == (kind, [kind])
    assert torch.equal(model.blocks[1].down.weight, oracle.model.layers[1].mlp.down_proj.weight)
    assert distance(model.forward(PROMPT).logits, oracle_logits(oracle, PROMPT)) < 0.03


@pytest.mark.parametrize("weights", [None, "int8", "int4"])
def test_a_4_bit_copy_drafts_and_the_text_is_plain_decodings(weights, folder):
    target = sb.load(folder, device="cpu", weights=weights)
    draft = sb.load(folder, weights="int4")
    plain = sb.generate(target, PROMPT).tokens
    for drafter in (sb.ModelDrafter(draft, 4, 3), sb.auto_drafter(target, draft, repeatable=True)):
        result = sb.generate(target, PROMPT, drafter)
        assert result.tokens == plain
        assert result.accepted > 0


def test_a_draft_model_gets_one_8_bit_copy(folder, any_size_is_rounded):
    target = sb.load(folder, device="cpu")
    draft = sb.load(folder, device="cpu")
    copy = sb.auto_drafter(target, draft, repeatable=True).draft
    assert formats(copy.output) == formats(copy.blocks[1].qkv) == ["Q8_0"]
    assert for_drafting(draft) is copy


@pytest.mark.parametrize("options", [{"weights": "int4"}, {"kernel": "portable", "device": "cpu"}])
def test_a_draft_that_would_gain_nothing_is_left_alone(options, folder, any_size_is_rounded):
    draft = sb.load(folder, **options)
    assert for_drafting(draft) is draft


def test_a_head_drafts_in_8_bits(folder, any_size_is_rounded):
    target = sb.load(folder, device="cpu")
    head = random_head("mtp", target)
    assert formats(HeadRunner(head, target).head.qkv) == ["Q8_0"]
    drafted = sb.generate(target, PROMPT, sb.MTPDrafter(head))
    assert drafted.tokens == sb.generate(target, PROMPT).tokens


def test_a_head_knows_its_target_in_4_bits_and_still_refuses_another(folder, tmp_path):
    wide = Identity.of(sb.load(folder, device="cpu"))
    narrow = Identity.from_json(Identity.of(sb.load(folder, weights="int4")).to_json())
    assert wide.difference_from(narrow) is narrow.difference_from(wide) is None
    saved(wide_module(seed=1, **QUIET), tmp_path)
    assert "other weights" in wide.difference_from(Identity.of(sb.load(tmp_path, weights="int4")))


def test_only_another_engine_may_round_a_quantised_target_differently(folder):
    model = sb.load(folder, weights="int4")
    for token in range(model.vocab_size):
        best, choices = model.forward([token]).logits[0].topk(2)
        if 0.002 < best[0] - best[1] < 0.015 * best[0]:
            break
    texts = choices[:, None].tolist()
    assert first_divergence(model, [token], *texts).verdict == "fault"
    assert first_divergence(model, [token], *texts, torch.float16).verdict == "rounding"


def test_the_flags_round_the_target_and_the_draft_apart(folder, capsys):
    models = ["--target", str(folder), "--draft", str(folder), "--weights", "int8"]
    brief = ["--task", "code", "--per-task", "1", "--max-new-tokens", "4"]
    assert main(["bench", *models, "--draft-weights", "int4", *brief]) == 0
    printed = capsys.readouterr()
    assert "tuned kernel, Q8_0 weights" in printed.out
    assert printed.err.count("Loading") == 2
    assert "transformers would not run the same weights" in printed.err
