"""Counting the operations that a piece of code starts."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not operation.is_view:
            self.count += 1
        return operation(*args, **(kwargs or {}))


@torch.inference_mode()
def count_operations(work: Callable[[], object]) -> int:
    """How many PyTorch operations `work` starts. A mere change of view needs no kernel."""
    with _Counter() as counter:
        work()
    return counter.count
