import pytest

import specbook as sb
from support import Proposing, byte_tokenizer, greedy, largest_error, reciting, tiny_module

TARGET, DRAFT = sb.TableModel.random(3, seed=0), sb.TableModel.random(3, seed=1)


@pytest.mark.parametrize("k", [1, 3, None])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 2},
        {"top_p": 0.7},
        {"repetition_penalty": 1.8},
        {"temperature": 1.4, "top_k": 2, "top_p": 0.9, "repetition_penalty": 1.3},
    ],
)
def test_the_joint_distribution_of_four_tokens_is_the_targets(k, settings):
    drafter = sb.ModelDrafter(DRAFT, k, min_confidence=0.55)
    assert largest_error(TARGET, drafter, **settings) < 1e-12


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.8, "top_p": 0.9, "seed": 0}])
@pytest.mark.parametrize("penalty", [1.0, 1.7])
def test_a_model_drafting_for_itself_is_always_accepted(settings, penalty):
    options = {"max_new_tokens": 41, "repetition_penalty": penalty} | settings
    result = sb.generate(TARGET, [0], sb.ModelDrafter(TARGET, 4), **options)
    assert [record.emitted for record in result.rounds] == [1] + [5] * 8


@pytest.mark.parametrize("kept", range(5))
def test_both_caches_are_right_after_any_number_of_acceptances(kept):
    target, draft = sb.TableModel.random(5, seed=4), sb.TableModel.random(5, seed=5)

    def forcing(proposal, target_probs, chance):
        path = list(range(min(kept, len(proposal))))
        assert [int(target_probs[0].argmax())] == greedy(target, text, 1)
        assert list(proposal.tokens) == greedy(draft, text, len(proposal))
        # A forced rejection must not be replaced by the very token that was rejected.
        token = (proposal.tokens[kept] + 1) % 5 if kept < len(proposal) else 0
        text.extend([*proposal.tokens[: len(path)], token])
        return sb.Verdict(path, token)

    text = [1, 2]
    result = sb.generate(target, [1, 2], sb.ModelDrafter(draft, 4), rule=forcing, max_new_tokens=30)
    assert result.tokens == text[2:]
    assert (result.rounds[1].drafted, result.rounds[1].accepted) == (4, kept)


def test_the_draft_model_reads_each_kept_token_once(monkeypatch):
    draft, read = sb.TableModel.random(3, seed=0), []
    forward = draft.forward_rows

    def counting(feeds, cache):
        read.extend(feeds[0].tokens)
        return forward(feeds, cache)

    monkeypatch.setattr(draft, "forward_rows", counting)
    result = sb.generate(TARGET, [0, 1], sb.ModelDrafter(draft, 3), max_new_tokens=13)
    assert read == [0, 1, *result.tokens[:-2]]


@pytest.mark.parametrize(("top", "depth"), [(0.99, 5), (0.6, 3), (0.45, 2), (0.2, 1)])
def test_adaptive_depth_follows_the_drafts_confidence(top, depth):
    model = sb.TableModel([top] + [(1 - top) / 9] * 9)
    drafter = sb.ModelDrafter(model, min_confidence=0.25)
    assert sb.generate(model, [0], drafter, max_new_tokens=20).rounds[1].drafted == depth


@pytest.mark.parametrize(("target_size", "draft_size"), [(10, 12), (12, 10)])
def test_padded_vocabularies(target_size, draft_size):
    target, draft = sb.TableModel.random(target_size, 0), sb.TableModel.random(draft_size, 1)
    assert largest_error(target, sb.ModelDrafter(draft, 1), count=3, top_k=4) < 1e-12

    modules = tiny_module(vocab_size=target_size), tiny_module(vocab_size=draft_size, seed=1)
    prompt, drafter = [target_size - 1, 0], sb.ModelDrafter(sb.load(modules[1]), 3)
    options = {"max_new_tokens": 30, "repetition_penalty": 1.5}
    result = sb.generate(sb.load(modules[0]), prompt, drafter, **options)
    assert result.tokens == greedy(modules[0], prompt, 30, penalty=1.5)


def test_a_draft_that_wants_only_padding_guesses_nothing():
    result = sb.generate(TARGET, [0], sb.ModelDrafter(reciting([4], 5), 3), max_new_tokens=6)
    assert (result.tokens, result.drafted) == (greedy(TARGET, [0], 6), 0)


def test_different_token_maps_are_refused():
    target = reciting([0], 256, tokenizer=byte_tokenizer())
    draft = reciting([0], 256, tokenizer=byte_tokenizer(reverse=True))
    with pytest.raises(ValueError, match=r"different tokenizers: id 0 is 'Ń' in .* but '!' in"):
        sb.stream(target, [0], sb.ModelDrafter(draft))


def test_a_token_added_to_one_tokenizer_is_no_mismatch():
    larger = byte_tokenizer()
    larger.add_tokens(["<tool>"])
    target = reciting([1], 256, tokenizer=byte_tokenizer())
    drafter = sb.ModelDrafter(reciting([1], 257, tokenizer=larger))
    assert sb.generate(target, [0], drafter, max_new_tokens=4).acceptance_rate == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"k": -1}, "k must"),
        ({"k": 1.5}, "k must"),
        ({"draft": "gpt2"}, "draft must"),
        ({"min_confidence": 2}, "min_confidence"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        sb.ModelDrafter(**({"draft": DRAFT} | arguments))


@pytest.mark.parametrize("width", [1, 2])
def test_a_subclass_that_keeps_observe_to_itself_makes_the_same_guesses(width):
    class Deaf(sb.ModelDrafter):
        def observe(self, row, verification):
            row.state[self] = "its own"

    ours, theirs = (
        sb.generate(TARGET, [0], kind(DRAFT, 3, width)) for kind in (Deaf, sb.ModelDrafter)
    )
    assert ours == theirs
    assert ours.accepted > 10


def test_it_may_observe_a_text_that_it_was_not_started_on():
    wrapper = Proposing(lambda row: sb.Draft.chain([1]))
    wrapper.observe = sb.ModelDrafter(DRAFT).observe
    assert sb.generate(TARGET, [0], wrapper, max_new_tokens=9).drafted > 0


def test_two_names_for_one_added_token_are_no_mismatch():
    models = [reciting([1], 257, tokenizer=byte_tokenizer()) for _ in range(2)]
    for model, name in zip(models, ("<tool>", "<reserved_1>"), strict=True):
        model.tokenizer.add_tokens([name], special_tokens=True)
    assert sb.generate(models[0], [0], sb.ModelDrafter(models[1]), max_new_tokens=4).accepted == 2
