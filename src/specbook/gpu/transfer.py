"""Moving small values between the host and a GPU without making either wait. See chapter 12.

The host queues work and runs on. It must stop for the queue to empty whenever it reads a value
back, and also when it sends one the usual way, with `torch.tensor(values, device=...)`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values`, which are numbers or a CPU tensor, as a tensor on `device`."""
    on_host = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":  # A copy from pinned memory takes its turn in the queue.
        return on_host.pin_memory().to(device, non_blocking=True)
    return on_host.to(device)


class OnDevice(Sequence[int]):
    """Token `ids` [tokens] that the host has not read. Looking at one reads them, and so waits."""

    def __init__(self, ids: Tensor) -> None:
        self.ids = ids

    @cached_property
    def _read(self) -> tuple[int, ...]:
        return tuple(self.ids.tolist())

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return self._read[index]


def ids_on(device: torch.device, tokens: Sequence[int]) -> Tensor:
    """`tokens` as a tensor [tokens] on `device`, wherever they are now."""
    if isinstance(tokens, OnDevice):
        return tokens.ids.to(device)
    return send(tokens, device, torch.long)


def prepend(token: int, tokens: Sequence[int]) -> Sequence[int]:
    """`token` and then `tokens`, which stay unread if they are."""
    if isinstance(tokens, OnDevice):
        return OnDevice(torch.cat([tokens.ids.new_full((1,), token), tokens.ids]))
    return [token, *tokens]
