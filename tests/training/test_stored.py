"""What a release stored still opens whole: `version_1` holds a training run, stopped half-way.

Never write those files again. A new format gets a new folder beside them.
"""

from pathlib import Path

import pytest
import torch

import specbook as sb
from specbook.drafters.kinds import load_head
from specbook.training.corpus import Corpus
from specbook.training.run import accelerator_for
from specbook.training.settings import Settings
from specbook.training.trainer import Trainer, new_head

STORED = Path(__file__).parent / "version_1"
PROMPTS = [[first, first + 1] for first in range(20)]


@pytest.fixture(scope="module")
def corpus():
    target = sb.load(STORED / "target", device="cpu", kernel="portable")
    return Corpus(target, STORED / "texts", tokens=64, prompts=PROMPTS, length=16, rows=4)


def test_stored_texts_need_no_writing_again(corpus):
    assert corpus.missing() == []
    texts = corpus.read([-1, 0, 3])
    for tokens, hidden in zip(texts.tokens.tolist(), texts.hidden, strict=True):
        assert tokens[:2] in PROMPTS
        wanted = corpus.target.forward(tokens).hidden
        torch.testing.assert_close(hidden.float(), wanted, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("kind", ["mtp", "medusa", "block", "eagle3"])
def test_a_stored_checkpoint_trains_on_to_the_stored_head(kind, corpus):
    if kind == "eagle3":
        shape = {"length": 16, "rows": 4, "with_taps": True}
        corpus = Corpus(corpus.target, STORED / "tapped-texts", 64, PROMPTS, **shape)
        assert corpus.missing() == []
    settings = Settings(kind, depth=2, epochs=4, batch_tokens=64)
    accelerator = accelerator_for(torch.device("cpu"))
    trainer = Trainer(new_head(corpus, settings), corpus, settings, accelerator)
    trainer.resume(STORED / f"{kind}-checkpoint.safetensors")
    assert (trainer.steps_done, trainer.steps) == (2, 4)
    trainer.step()
    trainer.step()
    wanted = load_head(STORED / f"{kind}.safetensors").state_dict()
    torch.testing.assert_close(trainer.head.state_dict(), wanted, atol=1e-4, rtol=1e-3)
