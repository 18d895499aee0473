"""Early exit, its shared cache and its adapter."""

from collections import Counter

import pytest
import torch

import specbook as sb
from specbook.backends.backend import backend_of
from specbook.training.answers import write_answers
from specbook.training.exit_adapter import fit_exit_adapter, unit_scale
from support import greedy, saved, tiny_module

PROMPT = [3, 7, 9]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    oracle = saved(tiny_module(num_hidden_layers=4, max_position_embeddings=128), folder)
    return sb.load(folder, device="cpu"), oracle


def test_it_is_exact():
    assert sb.check_exact(sb.EarlyExitDrafter(1, k=2), layers=2)


@pytest.mark.parametrize("layers", [1, 2, 3, 4])
def test_greedy_text_is_the_targets(deep, layers):
    target, oracle = deep
    result = sb.generate(target, PROMPT, sb.EarlyExitDrafter(layers, 3), max_new_tokens=40)
    assert result.tokens == greedy(oracle, PROMPT, 40)
    assert (result.accepted == result.drafted) == (layers == 4)
    assert result.drafted > 20


@pytest.mark.parametrize("rows", [1, 3])
def test_no_layer_reads_a_token_twice(deep, rows, monkeypatch):
    target, read = deep[0], Counter()
    run_blocks = backend_of(target).run_blocks

    def counting(blocks, x, *rest):
        read.update({block.layer: x.shape[0] * x.shape[1] for block in blocks})
        return run_blocks(blocks, x, *rest)

    monkeypatch.setattr(backend_of(target), "run_blocks", counting)
    results = sb.generate_batch(
        target, [PROMPT] * rows, sb.EarlyExitDrafter(2, 3), max_new_tokens=20
    )
    once = len(PROMPT) + results[0].drafted + len(results[0].rounds) - 1
    assert list(read.values()) == [rows * once] * 4
    assert results[0].drafted > 20


def test_it_takes_turns_with_another_drafter(deep):
    target, oracle = deep
    drafter = sb.FallbackDrafter(sb.NGramDrafter(1), sb.EarlyExitDrafter(4, 2))
    result = sb.generate(target, PROMPT, drafter, max_new_tokens=60)
    assert result.tokens == greedy(oracle, PROMPT, 60)
    # Lookup guesses one token. An exit after the last layer guesses two, and is always right.
    assert sum(record.drafted == 1 for record in result.rounds) > 3
    assert [record.accepted for record in result.rounds if record.drafted == 2][:4] == [2] * 4


@pytest.mark.parametrize("choose", [lambda a, b: a, lambda a, b: b, lambda a, b: b.cut_to_depth(1)])
def test_states_of_a_draft_that_was_not_used_are_not_resumed(choose, deep):
    class Both(sb.FallbackDrafter):
        def propose_rows(self, rows, budgets):
            return [choose(*(each.propose(rows[0], min(budgets[0], 2)) for each in self.drafters))]

    target, oracle = deep
    scrambled = sb.EarlyExitDrafter(3, 2, adapter=lambda states: states.flip(-1))
    result = sb.generate(
        target, PROMPT, Both(sb.EarlyExitDrafter(4, 2), scrambled), max_new_tokens=30
    )
    assert result.tokens == greedy(oracle, PROMPT, 30)
    assert result.drafted > 15


def test_a_target_without_that_exit_is_refused(deep):
    target, oracle = deep
    with pytest.raises(ValueError, match="has only 4"):
        sb.generate(target, PROMPT, sb.EarlyExitDrafter(5))
    with pytest.raises(ValueError, match="only our own Llama"):
        sb.generate(sb.load(oracle, device="cpu"), PROMPT, sb.EarlyExitDrafter())


def test_answers_written_side_by_side_have_the_states_of_a_plain_pass(deep):
    target = deep[0]
    answers = write_answers(target, [PROMPT, [5]], tokens=150)
    assert [answer.prompt for answer in answers] == [PROMPT, [5], PROMPT]
    for answer in answers:
        hidden = target.forward([*answer.prompt, *answer.tokens[:-1]]).hidden
        torch.testing.assert_close(answer.hidden, hidden[-64:], atol=1e-3, rtol=0)


def test_the_fit_recovers_a_linear_map():
    torch.manual_seed(0)
    early, matrix = torch.randn(200, 8), torch.randn(8, 8)
    final = unit_scale(early) @ matrix + 3
    torch.testing.assert_close(fit_exit_adapter(early, final, 0)(early), final, atol=1e-4, rtol=0)


def test_a_trained_adapter_beats_chance_on_a_new_prompt(deep):
    target, oracle = deep
    adapter = sb.train_exit_adapter(target, 3, 2000, [[token] for token in range(10, 30)])
    scrambled = sb.EarlyExitDrafter(3, 1, adapter=lambda states: states.flip(-1))
    options = {"max_new_tokens": 100}
    trained = sb.generate(target, PROMPT, sb.EarlyExitDrafter(3, 1, adapter=adapter), **options)
    assert trained.tokens == greedy(oracle, PROMPT, 100)
    assert trained.accepted > 2 * sb.generate(target, PROMPT, scrambled, **options).accepted
