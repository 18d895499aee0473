"""Counting the operations that a piece of code starts, and the values that it waits for."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READS = ("item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__")


class _ReadCounter(TorchFunctionMode):
    count = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += function in [getattr(Tensor, name) for name in READS]
        return function(*args, **(kwargs or {}))


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += 1
        return operation(*args, **(kwargs or {}))


def count_reads(work: Callable[[], object]) -> int:
    """How often `work` reads a tensor's values into Python. On a GPU, each read is a wait."""
    with _ReadCounter() as counter:
        work()
    return counter.count


def count_operations(work: Callable[[], object]) -> int:
    """How many PyTorch operations `work` starts, mere changes of view included."""
    with _Counter() as counter:
        work()
    return counter.count
