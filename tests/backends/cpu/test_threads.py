"""How work is shared, and how many threads share it."""

import math

import numpy
import pytest
import torch

import specbook as sb
from specbook.backends.cpu.addresses import address_of, new_record
from specbook.backends.cpu.runtime import compiled
from specbook.backends.cpu.team import GIVE_WAY, MEMBER, take
from specbook.backends.cpu.threads import FIRST_REST, THREADS, WINDOW, FreeCores, container_limit


@compiled()
def work(member, stages):
    """How many units of each stage this thread did."""
    done = numpy.zeros_like(stages)
    for stage, units in enumerate(stages):
        while take(member[0], units, 1):
            done[stage] += member[0].end - member[0].first
    return done


def test_a_thread_that_never_gets_a_core_holds_nobody_up():
    counters = numpy.zeros(2, numpy.int64)
    shared = {"taken": address_of(counters), "done": address_of(counters[1:]), "give_way": GIVE_WAY}
    prompt = new_record(MEMBER, threads=2, earlier=0, first=0, end=0, **shared)
    late = prompt.copy()
    stages = numpy.array([100, 1, 0, 7])
    assert work(prompt, stages).tolist() == [100, 1, 0, 7]
    assert work(late, stages).tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_limit_is_read_from_either_kind_of_cgroup(files, limit, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert container_limit(tmp_path) == limit


@pytest.mark.parametrize(
    ("threads", "cores_got", "kept"), [(2, 2, math.inf), (2, 1.5, 1), (8, 7.8, math.inf), (8, 6, 6)]
)
def test_threads_that_get_no_core_are_dropped(threads, cores_got, kept):
    free = FreeCores()
    free.note(threads, WINDOW, WINDOW * cores_got, now=0)
    assert free.at(0) == kept


def test_one_short_stall_drops_nothing():
    free = FreeCores()
    free.note(2, WINDOW / 10, 0, now=0)
    free.note(2, WINDOW, 2 * WINDOW, now=0)
    assert free.at(0) == math.inf


def test_every_thread_is_tried_again_and_less_often_while_that_fails():
    free = FreeCores()
    free.note(2, WINDOW, WINDOW, now=0)
    assert free.at(FIRST_REST) == math.inf
    free.note(2, WINDOW, WINDOW, now=10)
    assert free.at(10 + FIRST_REST) == 1
    free.note(2, WINDOW, 2 * WINDOW, now=20)
    free.note(2, WINDOW, WINDOW, now=30)
    assert free.at(30 + FIRST_REST) == math.inf


def test_pytorch_keeps_off_a_busy_core_during_a_round_and_only_then(tiny_llama, two_threads):
    model = sb.load(tiny_llama[0], device="cpu")
    THREADS.free_cores.count = 1
    THREADS.free_cores.expires = math.inf
    during = []

    class Watching(sb.Drafter):
        max_nodes = 1

        def propose(self, row, budget):
            during.append(torch.get_num_threads())
            return sb.Draft()

    between = [torch.get_num_threads() for _ in sb.stream(model, [1], Watching(), max_new_tokens=5)]
    sb.generate_batch(model, [[1], [2]], Watching(), max_new_tokens=5)
    assert set(during) == {1}
    assert {*between, torch.get_num_threads()} == {2}
