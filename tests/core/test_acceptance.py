import pytest
import torch

import specbook as sb
from specbook.core.acceptance import accept_greedy, accept_sampled, residual
from specbook.core.chance import SeededChance
from support import Proposing, largest_error, produced_texts


def probs(*values):
    return torch.tensor(values, dtype=torch.float64)


def second_token(target, drafter, **settings):
    """The distribution of the first token that a draft competes for."""
    assert sb.generate(target, [0], drafter, max_new_tokens=3, temperature=1).drafted > 0
    texts = produced_texts(target, [0], drafter, 3, **settings)
    tokens = range(target.vocab_size)
    return [sum(p for text, p in texts.items() if text[1] == token) for token in tokens]


def test_greedy_keeps_the_matching_prefix_and_adds_the_targets_token():
    favourites = torch.eye(4)[[1, 2, 3, 0]]
    assert accept_greedy(sb.Draft.chain([1, 0, 3]), favourites, SeededChance()) == ([0], 2)
    assert accept_greedy(sb.Draft.chain([1, 2, 3]), favourites, SeededChance()) == ([0, 1, 2], 0)


@pytest.mark.parametrize("q", [[0.2, 0.3, 0.5], [0, 0, 1], [1, 0, 0], [0.5, 0.3, 0.2]])
def test_top_k_on_the_target_holds_for_any_draft(q):
    drafter = sb.ModelDrafter(sb.TableModel(q), 2)
    produced = second_token(sb.TableModel([0.5, 0.3, 0.2]), drafter, top_k=2)
    assert produced == pytest.approx([0.625, 0.375, 0], abs=1e-12)


def test_a_chosen_guess_counts_as_certain():
    target = sb.TableModel([0.3, 0.5, 0.2])
    chosen = Proposing(lambda row: sb.Draft.chain([0]))
    mislabelled = Proposing(lambda row: sb.Draft.chain([0], [probs(0.4, 0.3, 0.3)]))
    assert second_token(target, chosen) == pytest.approx([0.3, 0.5, 0.2], abs=1e-12)
    assert second_token(target, mislabelled) == pytest.approx([0.75, 0.25, 0], abs=1e-12)


def test_the_residual():
    p = probs(0.5, 0.3, 0.2)
    assert residual(p, probs(0.2, 0.3, 0.5)).tolist() == [1, 0, 0]


def test_a_forced_rejection_when_p_equals_q_draws_from_p():
    class Rejecting(SeededChance):
        def bernoulli(self, probability):
            return False

        def categorical(self, drawn_from):
            assert torch.equal(drawn_from, p)
            return 2

    p = probs(0.5, 0.3, 0.2)
    assert accept_sampled(sb.Draft.chain([0], [p]), torch.stack([p, p]), Rejecting()) == ([], 2)


def test_a_uniform_draw_of_zero_still_rejects_an_impossible_token():
    chance = SeededChance()
    chance.uniform = lambda: 0.0
    target_probs = torch.stack([probs(0, 1), probs(0, 1)])
    assert accept_sampled(sb.Draft.chain([0], [probs(0.5, 0.5)]), target_probs, chance) == ([], 1)


@pytest.mark.parametrize("penalty", [1.0, 1.6])
def test_a_tree_of_chosen_guesses_is_exact(penalty):
    a, b, c, d, e, f = range(6)
    rest = [0.05, 0.3, 0.2, 0.1, 0.05, 0.3]
    target = sb.TableModel(
        lambda text: {1: [1, 0, 0, 0, 0, 0], 2: [0.5, 0, 0, 0, 0.5, 0]}.get(len(text), rest)
    )
    drafter = Proposing(lambda row: sb.Draft.tree([a, b, c, d, e, f], [-1, 0, 0, 0, -1, 4]))
    assert second_token(target, drafter) == pytest.approx([0.5, 0, 0, 0, 0.5, 0], abs=1e-12)
    assert largest_error(target, drafter, repetition_penalty=penalty) < 1e-12


def test_a_tree_of_sampled_siblings_is_exact():
    q = probs(0.6, 0.3, 0.1)

    def two_draws(row):
        return sb.Draft.tree([row.chance.categorical(q) for _ in range(2)], [-1, -1], [q, q])

    assert largest_error(sb.TableModel.random(3, 0), Proposing(two_draws)) < 1e-12


def test_withdrawing_a_sampled_guess_biases_the_text_and_enumeration_sees_it():
    q = probs(0.6, 0.3, 0.1)

    def only_if_confident(row):
        token = row.chance.categorical(q)
        return sb.Draft.chain([token], [q]) if q[token] > 0.5 else sb.Draft()

    assert largest_error(sb.TableModel([0.2, 0.3, 0.5]), Proposing(only_if_confident)) > 1e-3


def test_a_proposal_is_stored_like_the_targets_probabilities():
    like = torch.empty(2, dtype=torch.float32, device="meta")
    proposal = sb.Draft.chain([0], [probs(0.5, 0.5)]).proposal(0, like)
    assert (proposal.dtype, proposal.device) == (like.dtype, like.device)
