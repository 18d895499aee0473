"""Training a head: it learns, in every parameter, and its report is what drafting then finds."""

import copy

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import specbook as sb
from specbook.backends.backend import BACKENDS
from specbook.heads.texts import Texts
from specbook.training.corpus import Corpus
from specbook.training.muon import orthogonalised
from specbook.training.objective import agreement
from specbook.training.run import accelerator_for, write_missing
from specbook.training.settings import Settings
from specbook.training.trainer import Trainer, new_head
from support import HEAD_DRAFTERS, every_head, random_head, saved, tiny_module

PROMPTS = [[first, second] for first in range(16) for second in range(16)]
CPU = torch.device("cpu")


def corpus_of(target, folder, tokens=256, with_taps=False):
    corpus = Corpus(
        target, folder, tokens, PROMPTS, length=32, rows=min(tokens // 32, 32), with_taps=with_taps
    )
    write_missing(corpus, accelerator_for(CPU), say=print)
    return corpus


def trainer_for(corpus, **settings):
    settings = Settings(depth=3, batch_tokens=512, **settings)
    if settings.kind != "eagle3":  # The same shards serve the other heads.
        corpus = copy.copy(corpus)
        corpus.taps = ()
    return Trainer(new_head(corpus, settings), corpus, settings, accelerator_for(CPU))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """From a target that likes to count upwards, which a head can learn in a few steps."""
    module = tiny_module()
    with torch.no_grad():
        module.lm_head.weight.copy_(module.model.embed_tokens.weight.roll(1, dims=0))
        module.model.embed_tokens.weight *= 100
    saved(module, folder := tmp_path_factory.mktemp("counter"), torch.float32)
    target = sb.load(folder, device="cpu", kernel="portable")
    return corpus_of(target, tmp_path_factory.mktemp("texts"), 4096, with_taps=True)


@pytest.fixture(scope="module", params=HEAD_DRAFTERS)
def trained(request, corpus):
    trainer = trainer_for(corpus, kind=request.param, epochs=10, learning_rate=0.01)
    before = agreement(trainer.head, corpus.target, trainer.corpus.held_out())
    for _ in range(trainer.steps):
        trainer.step()
    return trainer.head, before, trainer.corpus


@every_head
@pytest.mark.parametrize("kernel", BACKENDS)
def test_every_parameter_gets_a_gradient(kind, kernel, tiny_llama, tmp_path):
    target = sb.load(tiny_llama[0], device="cpu", kernel=kernel)
    trainer = trainer_for(corpus_of(target, tmp_path, with_taps=True), kind=kind)
    trainer.step()
    for name, parameter in trainer.head.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.ne(0).all(), name


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("phi", {}), ("cohere", {"logit_scale": 0.5}), ("granite", {"logits_scaling": 4.0})],
)
def test_the_target_stays_frozen_and_lends_its_true_output_layer(model_type, settings, tmp_path):
    module = tiny_module(model_type, **settings)
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    trainer = trainer_for(corpus_of(sb.load(module, device="cpu"), tmp_path))
    trainer.step()
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in module.parameters())
    output = trainer.target.forward([1, 2, 3])
    torch.testing.assert_close(trainer.output(output.hidden), output.logits)


def test_it_learns_at_every_depth(trained):
    head, before, corpus = trained
    # Least squares gives an EAGLE-3 head a start on its first guess, but on no later one.
    assert before.rates[head.kind == "eagle3"] < 0.3
    assert min(agreement(head, corpus.target, corpus.held_out()).rates) > 0.6


def test_the_reported_acceptance_is_what_the_loop_finds(trained):
    head, _, corpus = trained
    target = corpus.target
    drafter = HEAD_DRAFTERS[head.kind](head, k=3)
    text = corpus.read([-1])
    tokens = text.tokens[0].tolist()
    # From each position of the answer, the round that follows the prompt pass.
    kept = [
        len(sb.generate(target, tokens[:end], drafter, max_new_tokens=5).rounds[1].path)
        for end in range(2, len(tokens) - 3)
    ]
    reported = agreement(head, target, [Texts(*text)])
    assert reported.right == [sum(count >= depth for count in kept) for depth in (1, 2, 3)]
    assert reported.examined == [len(kept), *reported.right[:2]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@every_head
def test_a_step_in_16_bits_stays_close_to_float32(kind, dtype, corpus):
    wide, narrow = trainer_for(corpus, kind=kind), trainer_for(corpus, kind=kind)
    narrow.accelerator.autocast = lambda: torch.autocast("cpu", dtype)
    before = parameters_to_vector(wide.head.parameters()).detach()
    assert narrow.step() == pytest.approx(wide.step(), rel=0.02)
    # The loss comes before the update, so it says nothing of where the weights went.
    wanted, got = (parameters_to_vector(each.head.parameters()) - before for each in (wide, narrow))
    assert (got - wanted).norm() < 0.3 * wanted.norm()
    assert 0 < got.abs().max() < 0.1  # A step nudges them.


def test_a_loss_that_is_not_finite_stops_the_run(corpus):
    trainer = trainer_for(corpus)
    trainer.head.down.weight.data[0, 0] = torch.inf
    with pytest.raises(FloatingPointError, match="learning rate"):
        trainer.step()


def test_muon_evens_out_the_singular_values():
    torch.manual_seed(0)
    matrix = torch.randn(24, 8) * torch.logspace(0, -1.5, 8)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    assert values.max() / values.min() > 20
    update = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(update, update.diagonal().diag(), atol=1e-3, rtol=0)
    assert 0.6 < update.diagonal().min() <= update.diagonal().max() < 1.25


@pytest.mark.parametrize("width", [30, 96])
def test_the_warm_start_is_ahead_of_chance_at_any_width(width, tmp_path):
    sizes = {"hidden_size": width, "num_attention_heads": 3, "num_key_value_heads": 3}
    module = tiny_module(num_hidden_layers=1, **sizes)
    saved(module, tmp_path / "target")
    target = sb.load(tmp_path / "target", device="cpu")
    corpus = corpus_of(target, tmp_path / "texts", 2048, with_taps=True)
    started = trainer_for(corpus, kind="eagle3").head
    heads = started, random_head("eagle3", target)
    ours, chance = (agreement(head, target, corpus.held_out()).rates[0] for head in heads)
    assert ours > 2 * chance
