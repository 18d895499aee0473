"""Honest timing: wait for the device, leave out the warm-up, and let the contenders take turns."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch

from specbook.backends.cuda.attention import LOCK

T = TypeVar("T")
Mark = float | torch.cuda.Event


def clock(device: torch.device) -> float:
    """The time in seconds, once `device` has finished all the work queued on it."""
    if device.type != "cpu":
        with LOCK:  # This wait would spoil a graph that another thread is recording.
            torch.accelerator.synchronize(device)
    return time.perf_counter()


def timed(work: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """What `work` returns, and the seconds that it took on `device`."""
    start = clock(device)
    result = work()
    return result, clock(device) - start


def mark(device: torch.device) -> Mark:
    """This point in `device`'s work. On CUDA it is an event in the queue, so nothing waits."""
    if device.type != "cuda":
        return clock(device)
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(device))
    return event


def seconds_between(start: Mark, end: Mark) -> float:
    """The time that the device took from one `mark` to a later one."""
    if isinstance(start, float) and isinstance(end, float):
        return end - start
    assert isinstance(start, torch.cuda.Event) and isinstance(end, torch.cuda.Event)
    end.synchronize()
    return start.elapsed_time(end) / 1000


def in_turn(contenders: Sequence[T], turn: int) -> Iterator[T]:
    """All `contenders`, with a different one first on each `turn`, so that drift favours none."""
    for offset in range(len(contenders)):
        yield contenders[(turn + offset) % len(contenders)]


def compare(
    works: Mapping[T, Callable[[], object]], device: torch.device, repeats: int = 5
) -> dict[T, list[float]]:
    """The seconds of `repeats` interleaved runs of each of `works`, after an untimed one."""
    for work in works.values():
        work()
    seconds: dict[T, list[float]] = {name: [] for name in works}
    for repeat in range(repeats):
        for name in in_turn(list(works), repeat):
            seconds[name].append(timed(works[name], device)[1])
    return seconds
