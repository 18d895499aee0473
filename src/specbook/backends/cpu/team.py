"""Sharing work among threads, so that a slow one cannot hold up the rest.

A job is a series of *stages*, such as a product or attention, each made of independent *units*.
Every thread of the team runs the whole job. In each stage it takes units for as long as any are
left, so a fast core does more of them, and a thread that arrives late just finds less to do:

    while take(me, units):
        for unit in range(me.first, me.end):
            ...
"""

import ctypes
import sys
from typing import Any

import numpy
from numba import prange
from numba.core.cpu_options import ParallelOptions

from specbook.backends.cpu.addresses import (
    add_to_counter,
    call_at,
    move_counter,
    read_counter,
    record_type,
)
from specbook.backends.cpu.runtime import compiled, helper

MEMBER = record_type("threads", "taken", "done", "give_way", "earlier", "first", "end")
"""One thread's view of its team.

    threads: How many there are.
    taken, done: The addresses of two shared counters of units. They run on from stage to stage.
    give_way: The address of the system's function that lets another thread use this core.
    earlier: How many units the earlier stages had.
    first, end: The units that it is working on.
"""
PATIENCE = 100_000
"""How often a thread looks at a counter before it offers its core to whoever it is waiting for."""
ONLY_PRANGE = ParallelOptions({"numpy": False, "comprehension": False, "reduction": False})
"""Only a `prange` loop gets threads. By default numba would start them for `numpy.zeros` too."""

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield
GIVE_WAY = ctypes.cast(_give_way, ctypes.c_void_p).value


@compiled(parallel=ONLY_PRANGE)
def run_job(function: int, job: int, threads: int, give_way: int) -> None:
    """Have each thread call `function(job, member)`. Both are addresses of records."""
    counters = numpy.zeros(48, numpy.int64)  # Spaced out, so that each has its own cache line.
    taken = counters.ctypes.data + 128
    done = counters.ctypes.data + 256
    if threads == 1:  # This starts no thread, which a forked process must not do.
        _join_team(function, job, 1, taken, done, give_way)
    else:
        for _ in prange(threads):
            _join_team(function, job, threads, taken, done, give_way)
    _keep_until_now(counters)


@helper()
def _join_team(function: int, job: int, threads: int, taken: int, done: int, give_way: int) -> None:
    member = numpy.zeros(1, MEMBER)
    me = member[0]
    me.threads = threads
    me.taken = taken
    me.done = done
    me.give_way = give_way
    call_at(function, (job, numpy.int64(member.ctypes.data)))
    _keep_until_now(member)


@helper()
def _keep_until_now(array: numpy.ndarray) -> None:
    """numba frees an array after its last use, and does not count a use of its address."""
    read_counter(numpy.int64(array.ctypes.data))


@helper()
def take(me: Any, units: int, least: int = 1) -> bool:
    """Take at `least` so many more of this stage's `units`. False once the stage is finished.

    It first reports the last share as done, and in the end it waits for the other threads' shares.
    So a thread must keep calling it until it says False.
    """
    if me.end > me.first:
        add_to_counter(me.done, me.end - me.first)
    stage_end = me.earlier + units

    taken = read_counter(me.taken)
    while taken < stage_end:
        # Shares shrink as the end comes near, so that the threads finish together.
        left = stage_end - taken
        share = left if me.threads == 1 else min(max(left // (2 * me.threads), least), left)
        if move_counter(me.taken, taken, taken + share):
            me.first = taken - me.earlier
            me.end = me.first + share
            return True
        taken = read_counter(me.taken)

    # The next stage reads what this one wrote.
    looks = 0
    while read_counter(me.done) < stage_end:
        looks += 1
        if looks > PATIENCE:
            call_at(me.give_way, ())
    me.earlier = stage_end
    me.first = 0
    me.end = 0
    return False
