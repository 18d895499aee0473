"""How a head is trained: the choices that a checkpoint must share with the run that resumes it."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from specbook.core import Model
from specbook.core.arguments import real_number, whole_number
from specbook.drafters.kinds import KINDS
from specbook.heads.head import Head
from specbook.training.objective import STATE_WEIGHT, Objective, TokenLoss, soft_cross_entropy

SIZES = ("attention_heads", "mlp_width")
MOST_HEADS = 256
MOST_MLP_WIDTH = 2**17


@dataclass(frozen=True)
class Settings:
    """How a head is trained.

    Attributes:
        kind: "mtp", "medusa", "block" or "eagle3", or a subclass of one of those heads.
        depth: How many guesses in a row it learns to make.
        draft_vocab: How many of the commonest tokens it can guess.
        epochs: How many times it reads the texts.
        batch_tokens: About how many tokens make one step, over all processes together.
        learning_rate: The largest change of a weight in one step, in root mean square.
        seed: For the first weights and the order of the texts.
        attention_heads, mlp_width: The size of its layer. None is that of a Llama's.
        loss: The loss on tokens. None is `soft_cross_entropy`.
        state_weight: The weight of the loss on states. None is 3, or 0 beside a `loss`.
    """

    kind: str | type[Head] = "mtp"
    depth: int = 4
    draft_vocab: int = 8192
    epochs: float = 3
    batch_tokens: int = 3072
    learning_rate: float = 2e-3
    seed: int = 0
    attention_heads: int | None = None
    mlp_width: int | None = None
    loss: TokenLoss | None = None
    state_weight: float | None = None

    def __post_init__(self) -> None:
        self._check_kind()
        for name in ("depth", "draft_vocab", "batch_tokens"):
            self._check(name, whole_number, at_least=1)
        for name in ("epochs", "learning_rate"):
            self._check(name, real_number, zero_allowed=False)
        self._check("seed", whole_number, at_least=0)
        if self.attention_heads is not None:
            self._check("attention_heads", whole_number, at_least=1, at_most=MOST_HEADS)
        if self.mlp_width is not None:
            self._check("mlp_width", whole_number, at_least=1, at_most=MOST_MLP_WIDTH)
        if self.sizes and not self.head_class.takes_sizes:
            raise ValueError(f"a {self.head_class.kind} head has no {' or '.join(self.sizes)}")
        if not (self.loss is None or callable(self.loss)):
            raise ValueError("loss must be a function of the draft's logits and the target's")
        if self.state_weight is not None:
            self._check("state_weight", real_number)

    def _check(self, name: str, checked: Callable[..., float], **limits: Any) -> None:
        """Keep a field as a plain number, since JSON cannot hold one of NumPy's."""
        object.__setattr__(self, name, checked(name, getattr(self, name), **limits))

    def _check_kind(self) -> None:
        kind: Any = self.kind
        if isinstance(kind, type) and issubclass(kind, Head):
            kind = kind.package_kind()
        if not (isinstance(kind, str) and kind in KINDS):
            classes = ", ".join(drafter.head_class.__name__ for drafter in KINDS.values())
            raise ValueError(
                f"kind must be one of {', '.join(KINDS)}, or a subclass of one of {classes}, "
                f"not {self.kind!r}"
            )

    @property
    def head_class(self) -> type[Head]:
        return KINDS[self.kind].head_class if isinstance(self.kind, str) else self.kind

    @property
    def sizes(self) -> dict[str, int]:
        """Those that were given."""
        return {name: getattr(self, name) for name in SIZES if getattr(self, name) is not None}

    @property
    def objective(self) -> Objective:
        usual_weight = STATE_WEIGHT if self.loss is None else 0.0
        state_weight = usual_weight if self.state_weight is None else self.state_weight
        return Objective(self.loss or soft_cross_entropy, state_weight)

    def untrained_head(self, target: Model, vocabulary: Tensor) -> Head:
        """A head with first weights that follow from the seed, or an error if none fits."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            return self.head_class.untrained(target, vocabulary, self.depth, **self.sizes)

    def check_length(self, length: int) -> None:
        if length < self.depth + 2:
            raise ValueError(f"depth {self.depth} needs texts of length {self.depth + 2} or more")

    def as_facts(self) -> dict[str, Any]:
        """For a file, in which a class or a function goes by its name."""
        facts = {field.name: getattr(self, field.name) for field in fields(self)}
        head_class = self.head_class
        facts["kind"] = head_class.kind if head_class.is_ours() else head_class.__name__
        if self.loss is not None:
            facts["loss"] = getattr(self.loss, "__name__", type(self.loss).__name__)
        return facts
