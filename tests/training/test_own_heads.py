"""`sb.train_head`, with a loss and a head class of one's own."""

import signal
import threading
from functools import partial

import pytest
import torch
from torch import nn

import specbook as sb
from specbook.drafters.kinds import drafter_for
from specbook.heads.export import export_head
from specbook.heads.head import OWN_CLASSES
from specbook.training.corpus import Corpus
from specbook.training.objective import soft_cross_entropy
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


def test_a_checkpoint_is_not_resumed_under_another_loss(train):
    def interrupting(draft_logits, target_logits):
        if len(draft_logits) > 20:  # In training, and not in the trial before it.
            signal.raise_signal(signal.SIGINT)
        return soft_cross_entropy(draft_logits, target_logits)

    with pytest.raises(KeyboardInterrupt):
        train("head", loss=interrupting)
    with pytest.raises(ValueError, match="loss interrupting, not None"):
        train("head")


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


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"kind": "eagle"}, ValueError, "kind must be"),
        ({"kind": nn.Linear}, ValueError, "subclass of one of Eagle3Head"),
        ({"kind": Misshapen}, RuntimeError, "shape"),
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
