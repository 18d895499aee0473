import pytest
import torch

import specbook as sb
from specbook.verify.outcomes import distribution_of
from support import Proposing, greedy


def expected_kept(rule, target, draft, k):
    def kept(chance):
        guesses, probs = [], []
        for _ in range(k):
            probs.append(draft.probs_after([0, *guesses]))
            guesses.append(chance.categorical(probs[-1]))
        wanted = torch.stack([target.probs_after([0, *guesses[:i]]) for i in range(k + 1)])
        return len(rule(sb.Draft.chain(guesses, probs), wanted, chance).path)

    return sum(count * probability for count, probability in distribution_of(kept).items())


def test_two_guesses_worked_by_hand():
    # The first guess is kept with chance 6/9. Both are kept with 4/9, or as a block with 5/9.
    pair = sb.TableModel([1 / 3, 2 / 3]), sb.TableModel([2 / 3, 1 / 3])
    assert expected_kept(sb.accept_sampled, *pair, k=2) == pytest.approx(10 / 9)
    assert expected_kept(sb.accept_block, *pair, k=2) == pytest.approx(11 / 9)


@pytest.mark.parametrize("seed", range(8))
def test_it_equals_the_token_rule_on_one_guess_and_is_never_worse(seed):
    pair = sb.TableModel.random(3, seed), sb.TableModel.random(3, seed + 100)
    gains = [
        expected_kept(sb.accept_block, *pair, k) - expected_kept(sb.accept_sampled, *pair, k)
        for k in (1, 2, 3)
    ]
    assert gains[0] == pytest.approx(0, abs=1e-12)
    assert min(gains) > -1e-12


def test_it_is_exact_for_a_draft_of_three():
    assert sb.check_exact(rule=sb.accept_block, tokens=5, seed=1).error < 1e-12


def test_greedy_text_is_unchanged():
    target, drafter = sb.TableModel.random(3, 0), sb.ModelDrafter(sb.TableModel.random(3, 1), 4)
    result = sb.generate(target, [0], drafter, max_new_tokens=30, rule=sb.accept_block)
    assert result.tokens == greedy(target, [0], 30)
    assert result.accepted > 0


def test_a_tree_is_refused():
    tree = Proposing(lambda row: sb.Draft.tree([0, 1], [-1, -1]))
    with pytest.raises(ValueError, match="is a tree"):
        sb.generate(sb.TableModel([0.5, 0.5]), [0], tree, rule=sb.accept_block)
