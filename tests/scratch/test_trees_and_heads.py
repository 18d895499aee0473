"""What chapters 8 to 14 add to the reader's engine."""

import pytest
import torch

import specbook as sb
from specbook import scratch, teach
from specbook.drafters.kinds import KINDS
from specbook.heads.identity import Identity
from specbook.scratch import Chance, Sampling, collect, generate, speculate, speculate_tree
from specbook.teach.heads import as_scratch
from support import tiny_module

PROMPT = [3, 1, 4, 1, 5, 3, 1]
GREEDY = Sampling(), Chance()


@pytest.mark.parametrize(
    ("loop", "drafter"),
    [
        (speculate_tree, scratch.TreeDrafter(sb.TableModel.random(3, seed=1), 4, threshold=0)),
        (speculate, scratch.Jacobi(2)),
        (speculate, scratch.HeadDrafter(teach.toy_head(), 2)),
        (speculate, scratch.BlockDrafter(teach.toy_head(), 2)),
    ],
    ids=["tree", "jacobi", "head", "block"],
)
def test_it_passes_enumeration(loop, drafter):
    assert teach.enumerate_loop(loop, drafter)


def test_its_own_llama_keeps_a_path_that_leaves_the_first_branch():
    module = tiny_module().float()
    llama = scratch.TreeLlama(module.state_dict(), module.config)
    llama.eos_token_ids = ()

    class Hedging(scratch.TreeDrafter):
        def propose(self, text, k):
            right = wanted[len(text) - len(PROMPT) :][: min(k, 2)]
            paths = [(text[-1],)]
            for depth, token in enumerate(right):
                paths += [(text[-1], *right[:depth], each) for each in (int(not token), token)]
            return scratch.as_tree(paths)

    wanted = collect(generate(llama, PROMPT, 13, *GREEDY))
    run = teach.record(speculate_tree, llama, PROMPT, 13, *GREEDY, Hedging(llama, 4))
    assert run.tokens == wanted
    assert [each.path for each in run.rounds[1:]] == [(1, 3)] * 4


def test_a_tree_holds_the_nodes_of_highest_value():
    drafter = scratch.TreeDrafter(sb.TableModel([0.7, 0.25, 0.05]), budget=5, threshold=0)
    drafter.start(9)
    assert drafter.propose([2], 8) == [(2, -1), (0, 0), (0, 1), (0, 2), (1, 0), (0, 3)]
    assert drafter.propose([2], 1) == [(2, -1), (0, 0), (1, 0), (2, 0)]


def test_jacobi_makes_the_packages_rounds():
    target = sb.TableModel.random(3, seed=4)
    ours = teach.record(speculate, target, [0], 40, *GREEDY, scratch.Jacobi(3))
    assert ours.rounds == sb.generate(target, [0], sb.JacobiDrafter(3), max_new_tokens=40).rounds


@pytest.mark.parametrize(
    ("kind", "ours", "theirs"),
    [("mtp", scratch.HeadDrafter, sb.MTPDrafter), ("block", scratch.BlockDrafter, sb.BlockDrafter)],
)
def test_a_head_makes_the_packages_guesses(kind, ours, theirs):
    module = tiny_module().float()
    target = sb.load(module)
    torch.manual_seed(0)
    head_class = KINDS[kind].head_class
    head = head_class(Identity.of(target), torch.arange(target.vocab_size), 3).half().float()
    drafter = ours(as_scratch(head, module.state_dict()), 3)
    run = teach.record(speculate, target, PROMPT, 24, *GREEDY, drafter)
    assert run.rounds == sb.generate(target, PROMPT, theirs(head, k=3), max_new_tokens=24).rounds


def test_a_head_that_sits_out_some_rounds_guesses_as_if_it_had_not():
    class Sometimes(scratch.Drafter):
        def propose(self, text, k, sampling, chance):
            return [scratch.Guess(1)] * min(k, 1) if len(text) % 3 == 0 else []

    def guesses_by_place(drafter):
        run = teach.record(speculate, sb.TableModel.random(3, seed=0), [0], 60, *GREEDY, drafter)
        places = torch.tensor([0] + [each.emitted for each in run.rounds[:-1]]).cumsum(0).tolist()
        return {n: r.guesses for n, r in zip(places, run.rounds, strict=True) if r.drafted == 2}

    alone = guesses_by_place(scratch.HeadDrafter(teach.toy_head(), 2))
    shared = guesses_by_place(
        scratch.Fallback(Sometimes(), scratch.HeadDrafter(teach.toy_head(), 2))
    )
    both = alone.keys() & shared.keys()
    assert len(both) > 10 and all(alone[place] == shared[place] for place in both)


def test_least_squares_recovers_a_matrix():
    inputs, matrix = torch.randn(200, 4), torch.randn(3, 4)
    found = scratch.least_squares(inputs, inputs @ matrix.T, penalty=0)
    torch.testing.assert_close(found, matrix, atol=1e-4, rtol=0)


def test_turns_are_interleaved_and_the_first_does_not_count(monkeypatch):
    order, now, lengths = [], [0.0], iter([100, 100, 1, 5, 3, 7, 2, 60])
    monkeypatch.setattr(scratch.measuring.time, "perf_counter", lambda: now[0])

    def work(name):
        order.append(name)
        now[0] += next(lengths)

    medians = scratch.take_turns({n: lambda n=n: work(n) for n in "ab"}, repeats=3)
    assert ("".join(order), medians) == ("abababab", {"a": 2, "b": 7})


@pytest.mark.parametrize(("c", "best"), [(0.1, 4), (0.8, 0)])
def test_the_depth_for_a_load_is_the_textbooks(c, best):
    assert scratch.depth_for_load(0.7, [1 + k * c for k in range(9)]) == best


@pytest.mark.parametrize("end_tokens", [(), (2,)])
def test_a_simulation_has_the_real_rounds(end_tokens):
    target = sb.TableModel([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]])
    target.eos_token_ids, drafter = end_tokens, scratch.ModelDrafter(target, 3)
    run = teach.record(speculate, target, [0], 50, *GREEDY, drafter)
    sizes = [each.drafted for each in run.rounds[1:]]
    assert run.accepted > 0 and list(scratch.simulate(drafter, [0], 50, run.tokens)) == sizes
