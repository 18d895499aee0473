"""`sb.train_head`, with a loss and a head class of one's own."""

import signal
import threading
from functools import partial

import numpy
import pytest
import torch
from torch import nn

import specbook as sb
from specbook.drafters.kinds import drafter_for, load_head
from specbook.heads.export import export_head
from specbook.heads.head import OWN_CLASSES
from specbook.training.corpus import Corpus
from specbook.training.objective import soft_cross_entropy
from specbook.training.trainer import Trainer
from support import saved, tiny_module

PROMPTS = [[first, first + 1] for first in range(20)]
SMALL_RUN = {"prompts": PROMPTS, "tokens": 256, "length": 16, "rows": 4, "batch_tokens": 64}


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@pytest.fixture
def train(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(sb.train_head, target, **SMALL_RUN, epochs=1)


def with_a_last_layer(base):
    """A class with all that the package's own lack: a bias, dropout, and idle or fixed weights."""

    class Mine(base):
        kind = "mine"

        def __init__(self, *arguments, **sizes):
            super().__init__(*arguments, **sizes)
            width = self.identity.width
            self.output_norm = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
            self.unused = nn.Linear(2, 2)
            self.fixed = nn.Parameter(torch.ones(3, 3), requires_grad=False)
            self.register_buffer("computed", torch.arange(3), persistent=False)

    return Mine


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize(
    ("base", "drafter_class"),
    [
        (sb.MTPHead, sb.MTPDrafter),
        (sb.Eagle3Head, sb.Eagle3Drafter),
        (sb.BlockHead, sb.BlockDrafter),
        (sb.MedusaHead, sb.MedusaDrafter),
    ],
)
def test_a_class_of_ones_own_saves_loads_and_races(base, drafter_class, bits, train, target):
    class Mine(with_a_last_layer(base)):
        def warm_start(self, target, texts, start):
            pass

    head = train("mine", Mine, bits=bits)
    drafter = drafter_class.load(target, "mine", k=2)
    assert type(drafter.head) is Mine
    assert head.record["settings"]["kind"] == "Mine"
    torch.testing.assert_close(drafter.head.state_dict(), head.state_dict(), atol=0, rtol=0)
    assert head.fixed.eq(1).all()
    assert head.computed.tolist() == [0, 1, 2]
    first, again = (sb.generate(target, [1, 2], drafter, max_new_tokens=9) for _ in range(2))
    assert first.drafted > 0
    assert first.rounds == again.rounds  # So its dropout is off.
    report = sb.race(target, PROMPTS[:2], {"mine": drafter}, max_new_tokens=6)
    assert "mine" in report.as_text()


def test_the_advisor_takes_such_a_head_and_no_engine_is_given_it(train, target, tmp_path):
    class Plain(sb.Eagle3Head):
        pass

    head = train("mine", Plain)
    advice = sb.advise(target, PROMPTS[:2], head="mine", max_new_tokens=6)
    assert "eagle3" in {each.method for each in advice.predictions}
    with pytest.raises(ValueError, match="no engine has the code of your class Plain"):
        export_head(head, target, tmp_path / "exported", torch.float32)


def test_a_file_whose_class_is_missing_or_has_changed_is_not_called_damaged(train, target):
    train("mine", with_a_last_layer(sb.MTPHead))
    del OWN_CLASSES["Mine"]
    with pytest.raises(ValueError, match=r"Mine.*define or import that class"):
        sb.MTPDrafter.load(target, "mine")

    class Mine(sb.MTPHead):
        pass

    with pytest.raises(ValueError, match="class Mine: it has changed"):
        sb.MTPDrafter.load(target, "mine")


def test_a_loss_of_ones_own_is_the_whole_loss_unless_states_are_asked_for(train):
    def weights(out, **options):
        return train(out, **options).projection.weight

    def same_as_usual(draft_logits, target_logits):
        assert (draft_logits.requires_grad, target_logits.requires_grad) == (True, False)
        assert draft_logits.shape == target_logits.shape
        return soft_cross_entropy(draft_logits, target_logits)

    usual = weights("usual")
    no_states = weights("no states", state_weight=0)
    assert not torch.equal(usual, no_states)
    assert torch.equal(weights("own", loss=same_as_usual), no_states)
    assert torch.equal(weights("own and states", loss=same_as_usual, state_weight=3), usual)
    squared = weights("squared", loss=torch.nn.MSELoss())
    assert not torch.equal(squared, no_states)


def test_a_checkpoint_is_resumed_only_under_the_loss_that_made_it(train, monkeypatch):
    def softened(draft_logits, target_logits, temperature):
        return soft_cross_entropy(draft_logits, target_logits / temperature)

    def interrupted_step(trainer, step=Trainer.step):
        signal.raise_signal(signal.SIGINT)
        return step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted_step)
        with pytest.raises(KeyboardInterrupt):
            train("head", loss=partial(softened, temperature=1))
    with pytest.raises(ValueError, match="loss partial, not None"):
        train("head")
    with pytest.raises(ValueError, match="your loss has changed"):
        train("head", loss=partial(softened, temperature=2))
    said = []
    train("head", loss=partial(softened, temperature=1), progress=said.append)
    assert "Resuming after step 1 of 4." in said


def test_of_two_classes_with_one_name_it_returns_the_one_that_it_trained(train):
    classes = [with_a_last_layer(sb.MTPHead) for _ in range(2)]
    assert type(train("first", classes[0])) is classes[0]
    with_a_last_layer(sb.Eagle3Head)
    with pytest.raises(ValueError, match="own class of mtp head"):
        load_head("first")


def test_a_sweep_may_give_it_numpys_numbers(target, tmp_path):
    numbers = {"depth": 2, "seed": 1, "rows": 4, "length": 16, "tokens": 128, "mlp_width": 8}
    options = {name: numpy.int64(number) for name, number in numbers.items()}
    head = sb.train_head(target, tmp_path / "head", prompts=PROMPTS, **options)
    assert head.depth == 2


def test_an_output_bias_is_trained_with_and_never_dropped_on_export(tmp_path):
    phi = sb.load(tiny_module("phi"), device="cpu")
    lessons = []

    def noting(draft_logits, target_logits):
        lessons.append(target_logits)
        return soft_cross_entropy(draft_logits, target_logits)

    with torch.no_grad():
        phi.module.lm_head.bias += 100
    head = sb.train_head(phi, tmp_path / "head", "eagle3", noting, **SMALL_RUN)
    assert lessons[-1].mean() > 90
    with pytest.raises(ValueError, match="has a bias"):
        export_head(head, phi, tmp_path / "exported", torch.float32)


@pytest.mark.parametrize("kind", ["mtp", "block", "eagle3"])
def test_a_thin_head_has_the_sizes_that_were_asked_for(kind, tmp_path):
    target = sb.load(saved_wide_llama(tmp_path / "target"), device="cpu")
    sizes = {"attention_heads": 1, "mlp_width": 32}
    head = sb.train_head(target, tmp_path / "thin", kind, **SMALL_RUN, **sizes)
    assert head.attention_out.weight.shape == (128, 64)
    assert head.down.weight.shape == (128, 32)
    result = sb.generate(target, [1, 2], drafter_for(head), max_new_tokens=9)
    assert result.drafted > 0
    assert result.tokens == sb.generate(target, [1, 2], max_new_tokens=9).tokens


def saved_wide_llama(folder):
    saved(tiny_module(hidden_size=128), folder)
    return folder


def test_it_trains_in_another_thread_and_under_no_grad(train):
    heads = []
    thread = threading.Thread(target=lambda: heads.append(train("threaded")))
    thread.start()
    thread.join()
    with torch.no_grad():
        heads.append(train("no grad"))
    torch.testing.assert_close(heads[0].state_dict(), heads[1].state_dict())


def test_the_record_has_the_cost_of_writing_and_of_training(train):
    record = train("head", notes={"why": "a test"}).record
    assert record["writing_seconds"] >= 0
    assert record["training_seconds"] >= 0
    assert (record["tokens"], record["steps"], record["why"]) == (256, 4, "a test")


class Misshapen(sb.MTPHead):
    def join(self, hidden, following):
        return hidden[..., :3]


class OnlyForTraining(sb.MTPHead):
    def join(self, hidden, following):
        return self.projection(torch.cat([following, hidden], dim=2))


class InPlace(sb.MTPHead):
    def join(self, hidden, following):
        return super().join(hidden, following).sigmoid().mul_(2)


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"kind": "eagle"}, ValueError, "kind must be"),
        ({"kind": nn.Linear}, ValueError, "subclass of one of Eagle3Head"),
        ({"kind": Misshapen}, RuntimeError, "shape"),
        ({"kind": OnlyForTraining}, IndexError, "Dimension"),
        ({"kind": InPlace}, RuntimeError, "inplace"),
        ({"kind": "medusa", "mlp_width": 8}, ValueError, "no mlp_width"),
        ({"kind": "eagle3", "attention_heads": 3}, ValueError, "attention_heads must divide"),
        ({"mlp_width": 10**9}, ValueError, "mlp_width"),
        ({"loss": "kl"}, ValueError, "loss must be a function"),
        ({"loss": lambda draft, target: draft - target}, ValueError, "one number"),
        ({"loss": lambda draft, target: target.mean()}, ValueError, "no gradient"),
        ({"state_weight": -1}, ValueError, "state_weight"),
        ({"bits": 4}, ValueError, "bits"),
        ({"dtype": "float16"}, ValueError, "give dtype to sb.load"),
        ({"epoch": 1}, ValueError, "no option epoch"),
    ],
)
def test_a_fault_shows_before_any_text_is_written(options, error, named, train, monkeypatch):
    monkeypatch.setattr(Corpus, "write", lambda *_: pytest.fail("it began to write"))
    with pytest.raises(error, match=named):
        train("head", **options)
