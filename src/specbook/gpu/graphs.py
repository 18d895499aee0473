"""CUDA graphs: record a function's kernels once, and later start them all at once. Chapter 12.

A graph remembers addresses, and none of the Python. So its inputs are copied into tensors that
never move, and its outputs are copied out before the next replay overwrites them.
"""

import gc
import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Replay = Callable[[], Outputs]

notices = logging.getLogger("specbook")


def capture(run: Replay, device: torch.device) -> Replay:
    """Record `run`. A device with no graphs just runs it again each time."""
    if device.type != "cuda":
        return run
    graph, stream = torch.cuda.CUDAGraph(), _side_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    was_collecting = gc.isenabled()
    gc.disable()  # Freeing an old graph in the middle of a recording would spoil it.
    try:
        # After a failed recording, this outer block is what restores the usual stream.
        with torch.cuda.device(device), torch.cuda.stream(stream):
            run()  # Libraries set themselves up on first use.
            with _no_waiting():  # To fail here is harmless, and to fail while recording is not.
                run()
            # So that the graph gets a workspace of its own, which no other graph's end can free.
            torch._C._cuda_clearCublasWorkspaces()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = run()
            torch._C._cuda_clearCublasWorkspaces()
    finally:
        if was_collecting:
            gc.enable()
        torch.cuda.current_stream(device).wait_stream(stream)

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay


@contextmanager
def _no_waiting() -> Iterator[None]:
    """Make any operation that waits for the device raise an error."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It warns that it may miss some.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded."""
    return torch.cuda.Stream(device)


class Graph(NamedTuple):
    """A recording, and the tensors from which it reads its inputs."""

    inputs: list[Tensor]
    replay: Replay

    def __call__(self, inputs: Sequence[Tensor]) -> Outputs:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        return tuple(output.clone() for output in self.replay())


class Graphs:
    """The graphs of the network called `name`. If one of them fails, it gives up on them all."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.recorded: dict[Hashable, Graph] = {}
        self.failure: str | None = None

    def replay(
        self,
        key: Hashable,
        function: Callable[..., Outputs],
        inputs: Sequence[Tensor],
        blanks: Sequence[float] | None = None,
    ) -> Outputs:
        """`function(*inputs)`, from the graph under `key`, which is recorded on first use.

        `blanks` is what fills each input while recording, if zeros would do harm.
        """
        if self.failure:
            return function(*inputs)
        if key in self.recorded:
            return self.recorded[key](inputs)
        try:
            graph = _record(function, inputs, blanks or [0] * len(inputs))
            # It was recorded on other values, so any that it froze will show up here.
            replayed, expected = graph(inputs), function(*inputs)
            if all(map(_agree, replayed, expected)):
                self.recorded[key] = graph
                return replayed
            self._give_up("a replay differed from the eager pass")
        except (RuntimeError, AttributeError) as error:
            self._give_up(str(error).strip().partition("\n")[0] or type(error).__name__)
        return function(*inputs)

    def _give_up(self, reason: str) -> None:
        self.failure, self.recorded = reason, {}
        notices.warning("%s runs without CUDA graphs, and so more slowly: %s", self.name, reason)


@torch.inference_mode(False)  # Inference tensors could not be refilled outside that mode.
@torch.no_grad()
def _record(
    function: Callable[..., Outputs], inputs: Sequence[Tensor], blanks: Sequence[float]
) -> Graph:
    fixed = [
        given.new_full(given.shape, blank) for given, blank in zip(inputs, blanks, strict=True)
    ]
    return Graph(fixed, capture(lambda: function(*fixed), fixed[0].device))


def _agree(replayed: Tensor, expected: Tensor) -> bool:
    """The kernels should be the same ones, so allow only a few steps of rounding."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = size * max(4 * torch.finfo(expected.dtype).eps, 1e-4)
    return torch.allclose(replayed, expected, rtol=0, atol=tolerance, equal_nan=True)
