"""Depth by load, on a made-up machine: its clock moves only by the costs that a test sets."""

import itertools
import random

import pytest

import specbook as sb
from specbook.drafters.policy import by_load
from specbook.verify import exactness
from support import reciting

FREE_TOKENS, GUESS = 8, 0.05


def pass_cost(tokens):
    return max(1, tokens / FREE_TOKENS)


class Machine:
    now = 0.0


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    machine, forward_rows = Machine(), sb.TableModel.forward_rows

    def costly(model, feeds, cache):
        machine.now += pass_cost(sum(len(feed.tokens) for feed in feeds.values()))
        return forward_rows(model, feeds, cache)

    monkeypatch.setattr(sb.TableModel, "forward_rows", costly)
    monkeypatch.setattr(by_load, "clock", lambda device: machine.now)
    monkeypatch.setattr(by_load, "known_curve", lambda model: {1: 1, FREE_TOKENS: 1, 16: 2})
    return machine


class Knowing(sb.Drafter):
    """Guesses the token 1 wherever `is_right` of the position, and 0 elsewhere."""

    def __init__(self, machine, is_right, k=7):
        self.machine, self.is_right, self.max_nodes = machine, is_right, k

    def propose(self, row, budget):
        return sb.Draft.chain([int(self.is_right(len(row.tokens) + n)) for n in range(budget)])

    def propose_rows(self, rows, budgets):
        self.machine.now += GUESS * max(budgets)
        return super().propose_rows(rows, budgets)


def run(machine, drafter, users, tokens):
    start, target = machine.now, reciting([1], 2)
    results = sb.generate_batch(target, [[0]] * users, drafter, max_new_tokens=tokens)
    assert all(result.tokens == [1] * tokens for result in results)
    return results, machine.now - start


def mostly(position):
    return random.Random(position).random() < 0.7


@pytest.mark.parametrize("users", [1, 2, 4, 8, 16])
def test_it_is_near_the_best_fixed_depth_at_every_load(users, machine):
    fixed = [run(machine, Knowing(machine, mostly, k), users, 48)[1] for k in (0, 1, 3, 7)]
    assert run(machine, sb.DepthByLoad(Knowing(machine, mostly)), users, 48)[1] < 1.1 * min(fixed)
    assert (min(fixed) < fixed[0]) == (users < FREE_TOKENS)  # So there is a gain to be found.


def test_it_backs_off_on_unfamiliar_text_and_comes_back(machine):
    drafter = sb.DepthByLoad(Knowing(machine, lambda position: not 40 <= position < 160))
    (result,), _ = run(machine, drafter, 1, 260)
    depth_at = [record.drafted for record in result.rounds for _ in record.tokens]
    assert min(depth_at[20:36]) >= 5
    assert set(depth_at[130:158]) == {0, 1}  # Nothing but probes.
    assert min(depth_at[225:245]) >= 5


def test_a_useless_draft_costs_little(machine):
    _, plain = run(machine, None, 1, 200)
    assert run(machine, sb.DepthByLoad(Knowing(machine, lambda _: False)), 1, 200)[1] < 1.06 * plain


def test_the_clock_overrules_a_curve_that_promises_too_much(machine, monkeypatch):
    monkeypatch.setattr(by_load, "known_curve", lambda model: {1: 1, 16: 1.4, 32: 2})
    _, plain = run(machine, None, 16, 60)
    assert (
        run(machine, sb.DepthByLoad(Knowing(machine, lambda n: n % 3 == 0)), 16, 60)[1]
        < 1.1 * plain
    )


@pytest.mark.parametrize("users", [1, 2, 4])
@pytest.mark.parametrize("slow_draft", [0, 1, 5, 20])
def test_it_recovers_from_one_slow_round(users, slow_draft, machine):
    drafts = itertools.count()

    class Stalling(Knowing):
        def propose_rows(self, rows, budgets):
            machine.now += 500 * (next(drafts) == slow_draft)
            return super().propose_rows(rows, budgets)

    steady, _ = run(machine, sb.DepthByLoad(Knowing(machine, mostly)), users, 200)
    stalled, _ = run(machine, sb.DepthByLoad(Stalling(machine, mostly)), users, 200)
    assert steady[0].tokens_per_round > 1.5
    assert stalled[0].tokens_per_round > 0.9 * steady[0].tokens_per_round


@pytest.mark.parametrize("users", [1, 2])
def test_one_slow_probe_does_not_end_the_probing(users, machine):
    class Stalling(Knowing):
        has_stalled = False

        def propose_rows(self, rows, budgets):
            if len(rows[0].tokens) > 60 and not self.has_stalled:
                self.has_stalled = True
                machine.now += 500
            return super().propose_rows(rows, budgets)

    drafter = Stalling(machine, lambda position: position >= 100)
    results, _ = run(machine, sb.DepthByLoad(drafter), users, 300)
    assert drafter.has_stalled
    assert results[0].rounds[-3].accepted >= 3


def test_with_a_seed_it_still_backs_off_as_the_load_rises(machine, monkeypatch):
    monkeypatch.setattr(by_load, "clock", None)
    drafter, depths = sb.DepthByLoad(Knowing(machine, mostly)), []
    for users in (1, 3, 16):
        results = sb.generate_batch(reciting([1], 2), [[0]] * users, drafter, seed=0)
        depths.append(results[-1].drafted / len(results[-1].rounds))
    assert depths[0] > 2 > depths[1] > 0.5 > depths[2]


def test_it_is_exact_with_a_seed():
    assert sb.check_exact(lambda draft: sb.DepthByLoad(sb.ModelDrafter(draft, 2)))


def test_it_is_exact_by_the_clock(monkeypatch):
    ticks = itertools.count()  # Each reading is one later, so that every run sees the same times.
    monkeypatch.setattr(by_load, "clock", lambda device: next(ticks))
    drafter = sb.DepthByLoad(sb.ModelDrafter(sb.TableModel.random(3, 1), 2))
    target, options = sb.TableModel.random(3, 0), {"temperature": 1.0, "may_use_clock": True}

    def text(chance):
        results = sb.generate_batch(
            target, [[0]], drafter, max_new_tokens=4, seed=chance, **options
        )
        return tuple(results[0].tokens)

    wanted = exactness.wanted_texts(target, [0], 4, sb.Sampling(1.0), None)
    assert exactness.worst_text(exactness.distribution_of(text), wanted).error < 1e-9
    assert next(ticks) > 0


def test_only_a_drafter_can_be_wrapped():
    with pytest.raises(ValueError, match="drafter must be"):
        sb.DepthByLoad(sb.TableModel([1.0]))
