"""Trees from a draft model: their shapes, their passes and their budget."""

import pytest

import specbook as sb
from specbook.core import growth
from specbook.drafters.costs import best_budget
from support import largest_error


def always(probs):
    return sb.TableModel(lambda text: probs)


def first_draft(drafter, target):
    step = sb.generate(target, [0], drafter, max_new_tokens=20).rounds[1]
    draft = sb.Draft.tree(step.guesses, step.parents)
    return {tuple(draft.tokens_to(node)) for node in range(len(draft))}


def test_a_fixed_shape_gives_each_level_its_children():
    model = always([0.6, 0.3, 0.1])
    paths = first_draft(sb.ModelDrafter(model, width=[3, 2]), model)
    assert paths == {(0,), (1,), (2,)} | {(a, b) for a in range(3) for b in range(2)}


@pytest.mark.parametrize(
    ("probs", "paths"),
    [
        ([0.9, 0.06, 0.04], {(0,), (0, 0), (0, 0, 0), (0, 0, 0, 0)}),
        ([0.4, 0.35, 0.25], {(0,), (1,), (2,), (0, 0)}),
    ],
)
def test_a_dynamic_tree_is_deep_when_sure_and_wide_when_not(probs, paths):
    drafter = sb.ModelDrafter(always(probs), width=3, nodes=4, min_confidence=0)
    assert first_draft(drafter, always(probs)) == paths


def test_the_second_choice_is_kept_when_the_first_is_wrong():
    drafter = sb.ModelDrafter(always([0.6, 0.3, 0.1]), width=[2, 2])
    result = sb.generate(always([0.1, 0.8, 0.1]), [0], drafter, max_new_tokens=7)
    assert [step.accepted for step in result.rounds[1:]] == [2, 2]


def test_a_tree_takes_one_draft_pass_a_level(monkeypatch):
    draft, passes = always([0.4, 0.35, 0.25]), []
    compute = draft.compute
    drafter = sb.ModelDrafter(draft, width=[3, 2, 2])
    monkeypatch.setattr(draft, "compute", lambda *given: passes.append(1) or compute(*given))
    result = sb.generate(always([0.4, 0.35, 0.25]), [0], drafter, max_new_tokens=5)
    assert result.rounds[1].drafted == 3 + 6 + 12
    assert len(passes) == 3


@pytest.mark.parametrize(
    ("vocab_size", "count", "settings"),
    [
        (3, 4, {"width": [2, 1]}),
        (3, 4, {"width": 2, "nodes": 2, "min_confidence": 0}),
        (2, 5, {"width": 2, "nodes": 3, "min_confidence": 0}),
        (2, 5, {"width": 2, "nodes": 4, "min_confidence": 0.4}),
        (2, 5, {"k": 3, "width": 2, "nodes": 4}),
    ],
)
def test_a_tree_of_several_levels_is_exact(vocab_size, count, settings):
    drafter = sb.ModelDrafter(sb.TableModel.random(vocab_size, 11), **settings)
    assert largest_error(sb.TableModel.random(vocab_size, 1), drafter, count) < 1e-9


def test_pruning_by_the_drawn_tokens_own_probability_is_caught(monkeypatch):
    honest = growth.children_of

    def peeking(parent, logits, row, count):
        for child in honest(parent, logits, row, count):
            value = parent.value * float(logits.softmax(-1)[child.path[-1]])
            yield growth.Node(child.path, value, child.probs, child.all_first)

    monkeypatch.setattr(growth, "children_of", peeking)
    drafter = sb.ModelDrafter(always([0.5, 0.3, 0.2]), width=2, nodes=1)
    assert largest_error(always([0.1, 0.6, 0.3]), drafter, count=3) > 0.01


def test_the_budget_follows_the_cost_of_a_pass():
    assert best_budget(lambda tokens: 1.0, 0.05) == 31
    assert best_budget(lambda tokens: max(1, tokens / 6), 0.05) == 5
    assert best_budget(lambda tokens: tokens, 0.05) == 1
