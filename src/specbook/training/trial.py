"""Trying a head and its loss on made-up states, so that a fault shows before hours of writing."""

import torch

from specbook.api.generate import generate
from specbook.core import Model
from specbook.drafters.kinds import drafter_for
from specbook.heads.eagle3 import usual_taps
from specbook.heads.texts import Texts
from specbook.training.objective import rollouts
from specbook.training.settings import Settings

ROWS = 2


def try_out(target: Model, settings: Settings) -> float | None:
    """Raise whatever training or drafting would. If the code is a reader's, return its loss.

    That number is the same in every run of the same code. So it tells whether a checkpoint was
    saved before an edit, which the names of a class and a function cannot.
    """
    vocabulary = torch.arange(min(target.vocab_size, settings.draft_vocab))
    head = settings.untrained_head(target, vocabulary)  # The target may not be able to carry one.
    if head.is_ours() and settings.loss is None:
        return None

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        shape = (ROWS, settings.depth + 4)
        width = head.identity.width
        tokens = torch.randint(len(vocabulary), shape)
        taps = None
        if head.reads_taps:
            taps = torch.randn(*shape, len(usual_taps(target)) * width)
        texts = Texts(tokens, torch.randn(*shape, width), torch.ones(shape, dtype=torch.bool), taps)

        head.to(target.device).eval()
        anchors = torch.tensor([0, 1], device=target.device)
        guessed, wanted = rollouts(head, target, texts.to(target.device), anchors, start=0)
        loss = settings.objective(guessed, wanted, head.output_layer(target))
        loss.backward()

        if not head.is_ours():
            generate(target, [0], drafter_for(head), max_new_tokens=5, eos_token_id=None)
            head.cpu().warm_start(target, texts, start=0)
    return loss.item()
