import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import specbook as sb
from specbook.drafters import costs
from specbook.drafters.cascade import CascadeDrafter
from specbook.drafters.costs import Prices, prices_from, slot_seconds
from specbook.drafters.policy import auto
from specbook.drafters.read_ahead import ReadAhead
from specbook.heads.runner import HeadRunner
from specbook.models.toy_llama import toy_llama
from support import largest_error, random_head, reciting

TOY = toy_llama(vocab_size=3, layers=1, seed=1)
HEAD = HeadRunner(random_head("mtp", TOY), TOY)


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.lists(st.integers(0, 2), min_size=1, max_size=4)),
        max_size=8,
    )
)
def test_reading_ahead_never_changes_the_logits(edits):
    reader, text = ReadAhead(TOY, HEAD, capacity=64), [0, 1, 2]
    for dropped, added in edits:
        text = text[: max(len(text) - dropped, 3)] + added
        reader.index.match(text[:3])
        if not reader.knows(text):
            reader.read(text, ahead=3)
        torch.testing.assert_close(reader.logits[len(text)], TOY.forward(text).logits[-1])


def test_the_heads_guess_is_the_one_that_its_drafter_would_make():
    target = toy_llama(vocab_size=40, layers=1, seed=1)
    head, prompt = random_head("mtp", target), [5, 9, 17]
    result = sb.generate(target, prompt, sb.MTPDrafter(head, 1), max_new_tokens=12)
    reader, text = ReadAhead(target, HeadRunner(head, target), capacity=32), list(prompt)
    reader.read(text, ahead=0)
    for before, record in zip(result.rounds, result.rounds[1:-1], strict=False):
        for token in before.tokens:
            text = [*text, token]
            reader.read(text, ahead=1)
        assert reader.tokens[len(text) :] == list(record.guesses)


def test_a_right_guess_saves_the_draft_model_a_pass(monkeypatch):
    draft, passes = reciting([1, 2, 3] * 20, 4), []
    forward = draft.forward
    monkeypatch.setattr(draft, "forward", lambda *a, **k: passes.append(1) or forward(*a, **k))
    result = sb.generate(reciting([1, 2, 3] * 20, 4), [0], CascadeDrafter(draft), max_new_tokens=55)
    assert result.tokens_per_round == 5.5
    assert len(passes) < result.drafted / 2


def test_the_cascade_is_exact():
    assert sb.check_exact(lambda draft: CascadeDrafter(TOY, HEAD.head), tokens=3)


@pytest.mark.parametrize("slots", [(0.1, 0.1, 0.1), (0.02, 0.02, 0.22, 0.3)])
@pytest.mark.parametrize("draft_pass", [0.5, 2.0 / 3, 1.0])
def test_it_is_exact_when_a_known_answer_lets_it_go_deeper(draft_pass, slots, monkeypatch):
    """Going deeper displaces a runner-up, or moves it to a slot that it cannot pay for."""
    draft = sb.TableModel([[0.6, 0.25, 0.15], [0.2, 0.7, 0.1], [0.5, 0.1, 0.4]])
    drafter = CascadeDrafter(draft, prices=Prices(draft_pass, slots))
    monkeypatch.setattr(ReadAhead, "_guesses", lambda self, text, count: [0][:count])
    assert largest_error(sb.TableModel.random(3, 1), drafter) < 1e-9


@pytest.mark.parametrize(
    ("kernel", "draft_seconds", "kind"),
    [
        ("tuned", 0.1, CascadeDrafter),
        ("tuned", 0.5, sb.DepthByLoad),
        ("portable", 0.1, sb.DepthByLoad),
        ("tuned", None, sb.NGramDrafter),
        ("portable", None, sb.NGramDrafter),
    ],
)
def test_the_mix_follows_the_machine(kernel, draft_seconds, kind, tiny_pair, monkeypatch):
    target, draft = (sb.load(folder, device="cpu", kernel=kernel) for folder in tiny_pair)
    monkeypatch.setattr(auto, "known_seconds", lambda m, _: draft_seconds if m is draft else 1.0)
    drafter = sb.auto_drafter(target, draft if draft_seconds else None)
    assert kind.__name__ in repr(drafter)
    assert "DepthByLoad" not in repr(sb.auto_drafter(target, draft, repeatable=True))
    plain = sb.generate(target, "abab", max_new_tokens=30)
    result = sb.generate(target, "abab", drafter, max_new_tokens=30)
    assert result.tokens == plain.tokens
    assert result.drafted > 0 or kind is not CascadeDrafter  # The others may rightly stay silent.
    batch = sb.generate_batch(target, ["x", "abab"], drafter, max_new_tokens=30)
    assert batch[1].tokens == plain.tokens


def test_a_jump_in_cost_is_shared_by_the_slots_that_it_opens():
    assert slot_seconds({1: 10, 3: 12, 4: 20, 6: 21}) == [1, 1, 3, 3, 3]


@given(st.lists(st.floats(0.01, 1), min_size=6, max_size=6))
def test_prices_never_fall_however_noisy_the_clock(seconds):
    prices = prices_from(dict(zip((1, 4, 6, 8, 12), seconds, strict=False)), seconds[-1])
    assert len(prices.slots) == 11
    assert list(prices.slots) == pytest.approx(sorted(prices.slots))


@pytest.mark.parametrize(
    ("tile", "confidence", "nodes"), [(12, 0.8, 11), (6, 0.8, 5), (6, 0.99, 11), (1, 0.6, 1)]
)
def test_the_cascades_size_follows_the_cost_of_a_pass(tile, confidence, nodes):
    curve = {size: -(-size // tile) for size in (1, 4, 6, 8, 12)}
    model = sb.TableModel([confidence, 1 - confidence])
    drafter = CascadeDrafter(model, prices=prices_from(curve, draft_seconds=0.01))
    assert sb.generate(model, [0], drafter, max_new_tokens=30).rounds[1].drafted == nodes


def test_it_fills_the_context_and_outlasts_a_shorter_draft():
    target = sb.TableModel([[0.9, 0.1], [0.2, 0.8]], context_length=20)
    for context_length in (8, 20):
        draft = sb.TableModel([0.9, 0.1], context_length=context_length)
        result = sb.generate(target, [0], CascadeDrafter(draft))
        assert result.tokens == [0] * 19
        assert result.accepted >= context_length // 2


@pytest.mark.real_model
@pytest.mark.parametrize(("tile", "nodes"), [(6, 5), (12, 11)])
def test_the_small_model_gets_its_head_with_a_measured_budget(smol, tile, nodes, monkeypatch):
    monkeypatch.setattr(costs, "known_seconds", lambda model, size: max(size / tile, 1))
    drafter = sb.auto_drafter(smol)
    for mix, wanted in ((drafter.unseeded, nodes), (drafter.seeded, 5)):
        head = mix.drafters[-1]
        assert (type(head), head.max_nodes) == (sb.Eagle3Drafter, wanted)


def test_a_name_is_not_a_model():
    with pytest.raises(ValueError, match="draft must be a model"):
        sb.auto_drafter(TOY, "small")
