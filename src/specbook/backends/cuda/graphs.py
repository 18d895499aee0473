"""CUDA graphs: record a function's kernels once, and later start them all at once. Chapter 12.

A graph remembers addresses, and none of the Python. So its inputs are copied into tensors that
never move, and its outputs are copied out before the next replay overwrites them.
"""

import gc
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from specbook.backends.cuda.transfer import count_reads

Outputs = tuple[Tensor, ...]
Replay = Callable[[], Outputs]
Graph = Callable[[Sequence[Tensor]], Outputs]

_side_stream = cache(torch.cuda.Stream)  # The default stream cannot be recorded.


def capture(run: Replay, device: torch.device) -> Replay:
    """Record `run`. A device with no graphs just runs it again each time."""
    if device.type != "cuda":
        return run
    graph = torch.cuda.CUDAGraph()
    stream = _side_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    was_collecting = gc.isenabled()
    gc.disable()  # Freeing an old graph in the middle of a recording would spoil it.
    try:
        # After a failed recording, this outer block is what restores the usual stream.
        with torch.cuda.device(device), torch.cuda.stream(stream):
            # Libraries set themselves up in this first run. To fail here is harmless, too.
            if count_reads(run):
                raise RuntimeError("the step reads a value back from the device")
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


@torch.inference_mode(False)  # Inference tensors could not be refilled outside that mode.
@torch.no_grad()
def record(
    function: Callable[..., Outputs], inputs: Sequence[Tensor], blanks: Sequence[float]
) -> Graph:
    """A graph of `function`, recorded on tensors like its `inputs` but full of `blanks`."""
    fixed = [x.new_full(x.shape, blank) for x, blank in zip(inputs, blanks, strict=True)]
    replay = capture(lambda: function(*fixed), fixed[0].device)

    def graph(inputs: Sequence[Tensor]) -> Outputs:
        for place, given in zip(fixed, inputs, strict=True):
            place.copy_(given)
        return tuple(output.clone() for output in replay())

    return graph


def agree(replayed: Tensor, expected: Tensor) -> bool:
    """The kernels should be the same ones, so allow only a few steps of rounding."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = size * max(4 * torch.finfo(expected.dtype).eps, 1e-4)
    return torch.allclose(replayed, expected, rtol=0, atol=tolerance, equal_nan=True)
