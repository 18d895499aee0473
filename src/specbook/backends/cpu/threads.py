"""How many threads the kernel uses: as many as PyTorch does, but no more than can get a core.

With more threads than free cores, the system keeps stopping one in the middle of its work, and the
others wait for it. So we watch how much CPU time the threads really get, and drop any that are
only in the way. That never changes a result.
"""

import math
import os
import threading
import time
from pathlib import Path

import numba
import numpy
import torch

from specbook.backends.cpu.addresses import address_of
from specbook.backends.cpu.team import GIVE_WAY, run_job

CGROUP = Path("/sys/fs/cgroup")
WINDOW = 0.1
"""The seconds of work over which CPU time is compared with the clock."""
MISSING = 0.35
"""A thread is dropped if the team gets this much of a core less than it asked for."""
FIRST_REST = 0.25
LONGEST_REST = 8.0
"""The seconds until all the threads are tried again. It doubles whenever that fails."""


def container_limit(cgroup: Path = CGROUP) -> float:
    """How many cores' worth of time a Linux container allows. Infinite if there is no limit."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        files = [cgroup / name for name in names]
        if all(file.exists() for file in files):
            quota, period = " ".join(file.read_text() for file in files).split()
            return int(quota) / int(period) if quota.isdecimal() else math.inf
    return math.inf


class FreeCores:
    """An estimate of how many cores other programs are leaving us."""

    def __init__(self) -> None:
        self.count = math.inf
        self.expires = 0.0
        self.rest = FIRST_REST
        self.seconds = 0.0
        self.missing_seconds = 0.0

    def at(self, now: float) -> float:
        return self.count if now < self.expires else math.inf

    def note(self, threads: int, seconds: float, cpu_seconds: float, now: float) -> None:
        """Learn from a job that so many `threads` have just finished."""
        self.seconds += seconds
        self.missing_seconds += threads * seconds - cpu_seconds
        if self.seconds < WINDOW:
            return
        missing_cores = self.missing_seconds / self.seconds
        self.seconds = 0.0
        self.missing_seconds = 0.0
        if missing_cores > MISSING:
            self.count = max(threads - math.ceil(missing_cores - MISSING), 1)
            self.expires = now + self.rest
            self.rest = min(2 * self.rest, LONGEST_REST)
        elif now >= self.expires:  # All the threads were at work, and each had a core.
            self.rest = FIRST_REST


class Threads:
    """Runs jobs on numba's threads, one at a time: its `workqueue` layer would abort on two."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.most = int(max(min(numba.config.NUMBA_NUM_THREADS, container_limit() + MISSING), 1))
        self.free_cores = FreeCores()
        self.started = threading.local()  # numba has a count for each Python thread.
        wanted = torch.get_num_threads()
        numba.get_num_threads()  # This starts them, and resets OpenMP's count, which is PyTorch's.
        torch.set_num_threads(wanted)

    def count(self) -> int:
        """How many threads a job would get now."""
        return int(min(torch.get_num_threads(), self.most, self.free_cores.at(time.monotonic())))

    def run(self, function: int, job: numpy.ndarray) -> None:
        """Have a team run the compiled `function` at this address, on the record in `job`."""
        with self.lock:
            threads = self.count()
            if threads == 1:
                run_job(function, address_of(job), 1, GIVE_WAY)
                return
            if threads != getattr(self.started, "count", None):
                numba.set_num_threads(threads)
                self.started.count = threads
            start = time.monotonic()
            cpu_start = time.process_time()
            run_job(function, address_of(job), threads, GIVE_WAY)
            cpu_seconds = time.process_time() - cpu_start
            now = time.monotonic()
            self.free_cores.note(threads, now - start, cpu_seconds, now)

    def after_fork(self) -> None:
        """A forked child has none of its parent's threads, and would wait for them for ever."""
        self.lock = threading.RLock()
        self.most = 1
        torch.set_num_threads(1)


THREADS = Threads()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=THREADS.after_fork)
