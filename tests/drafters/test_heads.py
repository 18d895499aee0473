"""Drafting with a head: the text stays exact, and the guesses are the ones that training scored."""

import pytest
import torch

import specbook as sb
from specbook.backends.backend import BACKENDS
from specbook.models.toy_llama import toy_llama
from support import (
    HEAD_DRAFTERS,
    every_head,
    greedy,
    largest_error,
    random_head,
    tiny_module,
)

PROMPT = [3, 7, 3, 7, 9, 3]
SHAPES = {"chain": {"k": 3}, "default": {}, "fixed tree": {"width": [6, 3]}}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@every_head
def test_a_chain_from_a_trimmed_vocabulary_is_exact(kind):
    toy = toy_llama(3, layers=1, seed=0)
    assert sb.check_exact(HEAD_DRAFTERS[kind](random_head(kind, toy, [0, 2]), k=2), target=toy)


@every_head
def test_a_sampled_tree_from_a_trimmed_vocabulary_is_exact(kind):
    toy = toy_llama(3, layers=1, seed=0)
    drafter = HEAD_DRAFTERS[kind](random_head(kind, toy, [1, 2]), nodes=3)
    assert largest_error(toy, drafter, count=4) < 1e-9


@every_head
@every_shape
@pytest.mark.parametrize("engine", ["ours", "adapter"])
def test_greedy_text_is_the_targets(kind, shape, engine, target, tiny_llama):
    oracle = tiny_llama[1]
    drafter = HEAD_DRAFTERS[kind](random_head(kind, target, range(4, 30)), **shape)
    model = target if engine == "ours" else sb.load(oracle, device="cpu")
    result = sb.generate(model, PROMPT, drafter, max_new_tokens=40, repetition_penalty=1.3)
    assert result.tokens == greedy(oracle, PROMPT, 40, 1.3)
    guesses = {guess for record in result.rounds for guess in record.guesses}
    assert guesses
    assert guesses <= set(range(4, 30))


@every_head
@every_shape
def test_it_stops_at_a_limit_an_end_token_and_a_full_context(kind, shape, target):
    drafter = HEAD_DRAFTERS[kind](random_head(kind, target), **shape)
    plain = sb.generate(target, PROMPT, max_new_tokens=8).tokens
    calls = [(PROMPT, {"max_new_tokens": count}) for count in range(6)]
    calls += [(PROMPT, {"eos_token_id": plain[5]}), (PROMPT * 9, {}), ([3], {"max_new_tokens": 5})]
    for prompt, options in calls:
        wanted = sb.generate(target, prompt, **options).tokens
        result = sb.generate(target, prompt, drafter, **options)
        assert result.tokens == wanted
        assert result.drafted > 0 or len(wanted) < 3


def logits_in_training(head, target, text, path):
    """The logits after `path` for a draft that follows `text`, from the head's `forward`."""
    tokens = [*text, *path] + [0] * head.depth
    hidden = target.forward(tokens).hidden
    if head.kind == "eagle3":
        hidden = target.forward(tokens, taps=head.taps).taps
    hidden = hidden[None, :-1].clone()
    hidden[:, len(text) - 1 :] = 123.0  # A head that peeked at these would be caught.
    following = target.embed(torch.tensor([tokens[1:]]))
    anchors = torch.tensor([0, len(text) - 2])
    first, *deeper = head(hidden, following, anchors)
    state = deeper[len(path) - 1][0, 1] if path else first[0, len(text) - 2]
    return head.output_layer(target)(state)


def spying(kind, head, seen, **settings):
    class Spy(HEAD_DRAFTERS[kind]):
        def scorer(self, depths):
            score = super().scorer(depths)

            def noting(levels):
                logits = score(levels)
                for row, level in levels.items():
                    scored = zip(level.paths, logits[row], strict=True)
                    seen.extend((list(row.tokens), *each) for each in scored)
                return logits

            return noting

    return Spy(head, **settings)


@every_head
@pytest.mark.parametrize("kernel", BACKENDS)
def test_drafting_gives_the_logits_that_training_saw(kind, kernel, tiny_llama):
    target, seen = sb.load(tiny_llama[0], device="cpu", kernel=kernel), []
    head = random_head(kind, target).half().float()
    drafter = spying(kind, head, seen, width=[8, 2, 1])
    # Flat and sampled, so that random guesses are accepted along many different branches.
    result = sb.generate(target, PROMPT, drafter, max_new_tokens=16, temperature=4.0, seed=1)
    assert max(len(record.path) for record in result.rounds) >= 2
    assert {len(path) for _, path, _ in seen} == {0, 1, 2}
    for text, path, logits in seen:
        wanted = logits_in_training(head, target, text, path)
        torch.testing.assert_close(logits, wanted, atol=2e-3, rtol=0)


@every_head
def test_it_catches_up_after_sitting_out_some_rounds(kind, target):
    head, seen = random_head(kind, target).half().float(), []

    class Sometimes(sb.Drafter):
        def propose(self, row, budget):
            return sb.Draft.chain([1, 2] if len(row.tokens) % 3 else [])

    drafter = sb.FallbackDrafter(Sometimes(), spying(kind, head, seen, k=2))
    sb.generate(target, PROMPT, drafter, max_new_tokens=20)
    assert len(seen) > 4
    for text, path, logits in seen:
        wanted = logits_in_training(head, target, text, path)
        torch.testing.assert_close(logits, wanted, atol=2e-3, rtol=0)


def test_the_block_head_takes_one_pass_for_a_whole_draft(target, monkeypatch):
    head, passes = random_head("block", target), []
    decode = type(head).decode
    monkeypatch.setattr(type(head), "decode", lambda *each: passes.append(1) or decode(*each))
    result = sb.generate(target, PROMPT, sb.BlockDrafter(head, k=3), max_new_tokens=20)
    assert len(passes) == sum(bool(record.guesses) for record in result.rounds) > 0


@every_head
def test_one_call_leaves_nothing_for_the_next(kind, target):
    drafter = HEAD_DRAFTERS[kind](random_head(kind, target))
    options = {"max_new_tokens": 20, "temperature": 2.0, "seed": 5}
    first = sb.generate(target, PROMPT, drafter, **options)
    next(iter(sb.stream(target, [1, 2, 3], drafter)))
    assert sb.generate(target, PROMPT, drafter, **options).rounds == first.rounds
    assert first.drafted > 0


def test_the_default_draft_is_a_chain_where_trees_cannot_be_verified():
    module = tiny_module("bloom")
    target = sb.load(module, device="cpu")
    head = random_head("mtp", target)
    result = sb.generate(target, PROMPT, sb.MTPDrafter(head), max_new_tokens=12)
    assert result.tokens == greedy(module, PROMPT, 12)
    assert result.drafted > 0
    with pytest.raises(ValueError, match="only one chain"):
        sb.generate(target, PROMPT, sb.MTPDrafter(head, width=2))


def test_a_recurrent_target_has_no_taps_for_an_eagle3_head():
    target = sb.load(tiny_module("mamba"), device="cpu")
    with pytest.raises(ValueError, match="reads the middle of its target"):
        random_head("eagle3", target)


def test_only_the_sequential_head_guesses_deeper_than_it_was_trained(target):
    result = sb.generate(target, PROMPT, sb.MTPDrafter(random_head("mtp", target), k=7))
    assert len(result.rounds[1].guesses) == 7
    for kind in ("medusa", "block"):
        with pytest.raises(ValueError, match="k is 7"):
            HEAD_DRAFTERS[kind](random_head(kind, target), k=7)


def test_a_head_of_the_wrong_kind_or_a_model_without_states_is_refused(target):
    with pytest.raises(ValueError, match="not a block head"):
        sb.MTPDrafter(random_head("block", target))
    with pytest.raises(ValueError, match="cannot carry a head"):
        sb.generate(sb.TableModel.random(32, 0), [1], sb.MTPDrafter(random_head("mtp", target)))
