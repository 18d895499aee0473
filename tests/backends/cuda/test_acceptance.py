"""The rule that judges every node at once, proved on the CPU by the same enumeration."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import specbook as sb
from specbook.api.job import make_job
from specbook.backends.cuda.acceptance import accept_on_device
from specbook.backends.cuda.draws import draw_passes, draw_tokens
from specbook.backends.cuda.picker import DEVICE
from specbook.core.chance import SeededChance
from specbook.core.host import HOST
from support import largest_error


def on_device(model):
    model.stays_on_device = True
    return model


@pytest.mark.parametrize(
    ("make", "tokens"),
    [
        (sb.ModelDrafter, 4),
        (lambda draft: sb.ModelDrafter(draft, width=[3]), 3),  # More children than top-k leaves.
        (lambda draft: sb.ModelDrafter(draft, 1, width=2, nodes=1), 3),
        (lambda draft: sb.NGramDrafter(), 4),
    ],
)
def test_it_is_exact(make, tokens):
    assert sb.check_exact(make, tokens=tokens)


def test_a_tree_of_two_levels_is_exact():
    drafter = sb.ModelDrafter(sb.TableModel.random(2, 1), width=[2, 1])
    assert largest_error(on_device(sb.TableModel.random(2, 0)), drafter) < 1e-9


@pytest.mark.parametrize("sizes", [(3, 4), (4, 3)])
def test_padded_vocabularies_stay_exact(sizes):
    target, draft = (sb.TableModel.random(size, size) for size in sizes)
    assert largest_error(on_device(target), sb.ModelDrafter(draft), count=3) < 1e-9


@given(st.data())
def test_greedy_verdicts_are_the_host_rules(data):
    count = data.draw(st.integers(0, 8))
    parents = [data.draw(st.integers(-1, node - 1)) for node in range(count)]
    tokens = st.lists(st.integers(0, 1), min_size=count + 1, max_size=count + 1)
    draft, probs = sb.Draft.tree(data.draw(tokens)[1:], parents), torch.eye(2)[data.draw(tokens)]
    row = make_job(sb.TableModel([0.5, 0.5]), [[0]]).row(0, 0)
    judged = accept_on_device({row: draft}, {0: sb.Output(probs, hidden=None)})
    assert judged == {row: (draft, sb.accept_greedy(draft, probs, row.chance))}


def test_draws_on_the_device_are_the_hosts_draws():
    probs = torch.rand(200, 5, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    one_by_one, at_once = SeededChance(3), SeededChance(3)
    assert draw_tokens(at_once, probs).tolist() == list(map(one_by_one.categorical, probs))
    chances = probs[:, 0]
    passes = draw_passes(at_once, sb.Draft.chain([0] * 200), chances)
    assert passes.tolist() == list(map(one_by_one.bernoulli, chances))


def test_the_default_draft_has_a_fixed_shape_unless_doubt_is_asked_for():
    target, unsure = on_device(sb.TableModel.random(8, 0)), sb.TableModel([1 / 8] * 8)
    assert sb.generate(target, [0], sb.ModelDrafter(unsure)).rounds[1].drafted == 3
    doubting = sb.ModelDrafter(unsure, min_confidence=0.35)
    assert sb.generate(target, [0], doubting).rounds[1].drafted == 1


def test_a_rule_of_ones_own_is_still_used():
    target = on_device(sb.TableModel.random(3, 0))
    keeps_nothing = sb.generate(
        target, [0], sb.ModelDrafter(target), max_new_tokens=4, rule=lambda *_: sb.Verdict([], 2)
    )
    assert keeps_nothing.tokens == [2] * 4


@pytest.mark.parametrize(
    ("options", "backend"),
    [
        ({}, DEVICE),
        ({"temperature": 1}, DEVICE),
        ({"rule": sb.accept_greedy}, DEVICE),
        ({"rule": sb.accept_sampled, "temperature": 1}, HOST),
        ({"rule": sb.accept_greedy, "temperature": 1}, HOST),
        ({"rule": sb.accept_block, "temperature": 1}, HOST),
        ({"repetition_penalty": 1.1}, HOST),
    ],
)
def test_the_backend_is_chosen_by_what_the_device_can_do(options, backend):
    assert make_job(sb.TableModel([1.0]), [[0]], **options).call.picker is HOST
    assert make_job(on_device(sb.TableModel([1.0])), [[0]], **options).call.picker is backend


def test_a_drafter_can_build_on_guesses_that_are_still_on_the_device():
    class Longer(sb.ModelDrafter):
        def propose_rows(self, rows, budgets):
            drafts = super().propose_rows(rows, budgets)
            assert drafts[0].tokens in {(1,) * min(budgets[0], 2)}
            assert drafts[0].tokens * 2 == drafts[0].tokens + drafts[0].tokens[:]
            return [sb.Draft.chain(draft.tokens + draft.tokens[:1]) for draft in drafts]

    drafter = Longer(target := on_device(sb.TableModel([0.1, 0.9])), 2)
    drafter.max_nodes = 3
    assert sb.generate(target, [0], drafter).rounds[1].guesses == (1, 1, 1)
