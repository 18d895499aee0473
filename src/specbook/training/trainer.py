"""The one training loop for every kind of head, under Hugging Face Accelerate.

Step n's batch and learning rate depend on n alone. So the weights, the optimiser's momentum and n
are all that a checkpoint needs, and a resumed run ends where an unbroken one would.
"""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from specbook.heads.head import Head, borrowed_output
from specbook.heads.storage import open_file, prefixed, tensors_under, write_file
from specbook.heads.texts import Texts
from specbook.timing.clock import clock
from specbook.training.corpus import Corpus
from specbook.training.muon import Muon
from specbook.training.objective import rollouts
from specbook.training.settings import Settings

ANCHOR_SHARE = 1 / 6
"""The share of positions that is drafted to full depth. The rest train the first guess only."""
WEIGHT_DECAY = 0.3
WARM_UP = 0.03
WARM_START_TOKENS_PER_WIDTH = 64
MOST_WARM_START_NUMBERS = 2**28
"""A wider target needs more tokens for a warm start. This limit keeps them to a few gigabytes."""
COMMON_TOKENS = 2048
RANDOM_TOKENS = 512
"""The sizes of the sample that `Trainer._output` scores some heads on."""


def new_head(corpus: Corpus, settings: Settings) -> Head:
    """An untrained head for the target and the commonest tokens of `corpus`."""
    vocabulary = corpus.commonest_tokens(settings.draft_vocab)
    length = corpus.recipe.length
    width = corpus.identity.width
    tokens = min(WARM_START_TOKENS_PER_WIDTH * width, MOST_WARM_START_NUMBERS // width)
    count = min(math.ceil(tokens / length), len(corpus))
    # Never the first token, whose states are huge in most models.
    start = max(corpus.preamble(), 1)
    start = min(start, length - 3)
    head = settings.untrained_head(corpus.target, vocabulary)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        head.warm_start(corpus.target, corpus.read(range(count)), start)
    return head


def recipe_of(corpus: Corpus, settings: Settings) -> dict[str, object]:
    """All that decides what a run learns, besides its target."""
    return settings.as_facts() | asdict(corpus.recipe) | {"texts": len(corpus)}


def check_checkpoint(
    path: Path, corpus: Corpus, settings: Settings, trial_loss: float | None
) -> None:
    """Refuse a checkpoint of another run. `trial_loss` is what `try_out` returned for this one."""
    corpus.check(path, "checkpoint", recipe_of(corpus, settings), "--out")
    with open_file(path, "checkpoint") as (_, facts):
        stored = facts.get("trial_loss")
    if stored and trial_loss and not math.isclose(stored, trial_loss, rel_tol=1e-3):
        raise ValueError(
            f"your class or your loss has changed since {path} was saved. "
            "To start afresh, delete that file"
        )


class Trainer:
    """Trains `head` on `corpus`, a `step` at a time. Each process takes a share of every batch."""

    def __init__(
        self,
        head: Head,
        corpus: Corpus,
        settings: Settings,
        accelerator: Any,
        trial_loss: float | None = None,
    ) -> None:
        settings.check_length(corpus.recipe.length)
        self.head = head.to(corpus.target.device)
        self.corpus = corpus
        self.settings = settings
        self.accelerator = accelerator
        self.trial_loss = trial_loss
        self.target = corpus.target
        self.output = head.output_layer(self.target)
        self.common = corpus.commonest_tokens(COMMON_TOKENS).to(self.target.device)
        self.muon = Muon(
            head.parameters(), settings.learning_rate, WEIGHT_DECAY, head.muon_block_rows
        )
        self.prepared, self.optimizer = accelerator.prepare(head, self.muon)

        length = corpus.recipe.length
        rows = min(settings.batch_tokens // length, len(corpus))
        self.rows = max(rows, accelerator.num_processes)
        # The preamble is the same in every text, so it has nothing to teach.
        last_anchor = length - settings.depth - 1
        start = min(corpus.preamble() - 1, last_anchor)
        self.start = max(start, 0)
        self.steps = max(round(settings.epochs * len(corpus) / self.rows), 1)
        self.steps_done = 0
        self.seconds = 0.0

    def step(self) -> float:
        """Learn from one batch. Returns this process's loss."""
        began = clock(self.target.device)
        texts = self.corpus.read(self._texts_of_step()).to(self.target.device)
        self.head.train()
        with self.accelerator.autocast():
            anchors = self._anchors()
            guessed, wanted = rollouts(self.prepared, self.target, texts, anchors, self.start)
            loss = self.settings.objective(guessed, wanted, self._output(texts))
        if not loss.isfinite():
            raise FloatingPointError(
                "the loss is not finite: lower the learning rate, or load the target in float32"
            )
        self.optimizer.zero_grad()
        self.accelerator.backward(loss)
        done = (self.steps_done + 0.5) / self.steps
        rising = done / WARM_UP
        falling = (1 - done) / (1 - WARM_UP)
        self.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * min(rising, falling)
        self.optimizer.step()
        self.steps_done += 1
        self.seconds += clock(self.target.device) - began
        return loss.item()

    def _output(self, texts: Texts) -> Callable[[Tensor], Tensor]:
        """The output layer for this step's loss.

        A sample of the vocabulary is the commonest tokens, those in `texts` and a few at random.
        That is quicker than a head's whole vocabulary, and teaches it to copy rare tokens too.
        """
        if not self.head.samples_vocabulary:
            return self.output
        chance = Random(f"{self.settings.seed}/tokens {self.steps_done}")
        drawn = chance.choices(range(self.target.vocab_size), k=RANDOM_TOKENS)
        ids = torch.cat([self.common, texts.tokens.flatten(), self.common.new_tensor(drawn)])
        return borrowed_output(self.target, ids.unique())

    def _texts_of_step(self) -> list[int]:
        """This process's share of the batch. Each epoch takes the texts in an order of its own."""
        count = len(self.corpus)
        first = self.steps_done * self.rows
        orders = {}
        batch = []
        for place in range(first, first + self.rows):
            epoch, index = divmod(place, count)
            if epoch not in orders:
                chance = Random(f"{self.settings.seed}/epoch {epoch}")
                orders[epoch] = chance.sample(range(count), count)
            batch.append(orders[epoch][index])
        return batch[self.accelerator.process_index :: self.accelerator.num_processes]

    def _anchors(self) -> Tensor:
        allowed = range(self.start, self.corpus.recipe.length - self.settings.depth)
        chance = Random(f"{self.settings.seed}/step {self.steps_done}")
        count = max(round(ANCHOR_SHARE * len(allowed)), 1)
        anchors = chance.sample(allowed, count)
        return torch.tensor(sorted(anchors), device=self.target.device)

    def save(self, path: Path) -> None:
        tensors, facts = self.head.identity.stored()
        tensors |= prefixed("head.", self.head.state_dict())
        tensors |= prefixed("momentum.", self._momenta())
        scaler = self.accelerator.scaler
        scaler_state = scaler.state_dict() if scaler else None
        facts |= {
            "recipe": recipe_of(self.corpus, self.settings),
            "steps_done": self.steps_done,
            "seconds": self.seconds,
            "loss_scaler": scaler_state,
            "trial_loss": self.trial_loss,
        }
        write_file(path, "checkpoint", tensors, facts)

    def resume(self, path: Path) -> None:
        check_checkpoint(path, self.corpus, self.settings, self.trial_loss)
        with open_file(path, "checkpoint") as (file, facts):
            try:
                self.head.load_state_dict(tensors_under(file, "head."))
            except RuntimeError as error:
                raise ValueError(
                    f"{path} holds a head of another shape. To start afresh, name another --out"
                ) from error
            for name, momentum in self._momenta().items():
                momentum.copy_(file.get_tensor(f"momentum.{name}"))
            self.steps_done = facts["steps_done"]
            self.seconds = facts["seconds"]
            if self.accelerator.scaler and facts["loss_scaler"]:
                self.accelerator.scaler.load_state_dict(facts["loss_scaler"])

    def _momenta(self) -> dict[str, Tensor]:
        parameters = self.head.named_parameters()
        return {name: self.muon.state[parameter]["momentum"] for name, parameter in parameters}
