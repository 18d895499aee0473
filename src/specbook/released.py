"""Members that release 0.1 had, and that the package itself no longer uses.

Programs written against them must keep working. They are added here, so that the classes read as
if they had never had them. Nothing in this module is needed to understand the package.
"""

from typing import Any

import torch
from torch import Tensor

from specbook.core import Cache, Call, Chance
from specbook.drafters.head import HeadDrafter
from specbook.gpu.backend import DEVICE
from specbook.gpu.draws import draw_tokens
from specbook.gpu.static_cache import StaticCache


def _renamed(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))


def _move_to(self: Any, home: Tensor) -> None:
    StaticCache(home).lend_to(self)
    self.home = home


def _bernoulli_each(self: Chance, probabilities: Tensor) -> Tensor:
    draws = [self.bernoulli(probability) for probability in probabilities.tolist()]
    return torch.tensor(draws, dtype=torch.bool, device=probabilities.device)


MEMBERS: list[tuple[type, str, object]] = [
    (Cache, "lineages", _renamed("trees")),
    (Cache, "home", None),
    (Cache, "move_to", _move_to),
    (Cache, "head_start", None),  # Early exit was all that left one.
    (Cache, "take_head_start", lambda self, tokens, layout: None),
    (Chance, "categorical_each", draw_tokens),
    (Chance, "bernoulli_each", _bernoulli_each),
    (Call, "on_device", property(lambda call: call.backend.growth is DEVICE.growth)),
    (Call, "announce", lambda call, phase: None),
    (HeadDrafter, "mounted", _renamed("runners")),
]
for owner, name, member in MEMBERS:
    setattr(owner, name, member)
