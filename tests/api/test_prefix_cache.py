"""A later turn skips what the last one read, and nothing else about it changes."""

import contextlib
import sys
from dataclasses import replace

import pytest
import torch

import specbook as sb
from specbook.core import Launcher
from specbook.drafters.cascade import CascadeDrafter
from specbook.verify import exactness
from support import HEAD_DRAFTERS, greedy, random_head, tiny_module

PROMPT = list(b"abab, a long first turn")
DRAFTERS = {
    "plain": lambda target, draft: None,
    "chain": lambda target, draft: sb.ModelDrafter(draft, 3),
    "tree": lambda target, draft: sb.ModelDrafter(draft, width=[3, 2]),
    "cascade": lambda target, draft: CascadeDrafter(draft, random_head("mtp", draft)),
    "cross": lambda target, draft: sb.CrossTokenizerDrafter(draft, 2),
    "early exit": lambda target, draft: sb.EarlyExitDrafter(1, 2),
    "recycling": lambda target, draft: sb.RecyclingDrafter(min_confidence=0.01),
} | {
    kind: lambda target, draft, kind=kind: HEAD_DRAFTERS[kind](
        random_head(kind, target), width=[40, 1]
    )
    for kind in HEAD_DRAFTERS
}
every_drafter = pytest.mark.parametrize("name", DRAFTERS)
SAMPLED = {"max_new_tokens": 12, "temperature": 1.5, "seed": 3}


@pytest.fixture(scope="module")
def pair(tiny_pair):
    return [sb.load(folder, device="cpu") for folder in tiny_pair]


@every_drafter
@pytest.mark.parametrize("graphs", [False, True])
def test_every_turn_has_the_rounds_that_it_has_without_a_cache(name, graphs, tiny_pair):
    pair = [sb.load(folder, device="cpu", graphs=graphs) for folder in tiny_pair]
    drafter, cache, prompt, reused = DRAFTERS[name](*pair), sb.PrefixCache(), PROMPT, []
    turns = [lambda text: [*text, 65, 66], lambda text: text[:9] + [70] * 5, lambda text: [1], list]
    for next_prompt in turns:
        result = sb.generate(pair[0], prompt, drafter, cache=cache, **SAMPLED)
        assert result.rounds == sb.generate(pair[0], prompt, drafter, **SAMPLED).rounds
        prompt, reused = next_prompt(prompt + result.tokens), [*reused, cache.reused]
    assert reused == [0, len(PROMPT) + 11, 8, 0]


@pytest.mark.parametrize("name", ["chain", "cascade", "mtp", "eagle3"])
def test_neither_the_target_nor_the_drafter_reads_the_first_turn_again(name, pair, monkeypatch):
    drafter, cache, widths, run = DRAFTERS[name](*pair), sb.PrefixCache(), [], Launcher.run
    answer = sb.generate(pair[0], PROMPT * 4, drafter, cache=cache, max_new_tokens=12).tokens

    def counting(self, compute, inputs, *rest, **options):
        widths.append(len(inputs[0].values))
        return run(self, compute, inputs, *rest, **options)

    monkeypatch.setattr(Launcher, "run", counting)
    sb.generate(pair[0], [*PROMPT * 4, *answer, 65], drafter, cache=cache, max_new_tokens=4)
    assert widths[0] == 2
    assert max(widths) < len(PROMPT * 4)


@contextlib.contextmanager
def interrupted_at(line):
    """Raises KeyboardInterrupt before the package runs its `line`-th line."""
    left = [line]

    def trace(frame, event, _):
        if not any(part in frame.f_code.co_filename for part in ("core", "api", "drafters")):
            return None
        left[0] -= event == "line"
        if left[0] == 0:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield left
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("name", ["tree", "cascade", "eagle3"])
def test_an_interruption_anywhere_leaves_the_cache_usable(name, pair):
    target, drafter = pair[0], DRAFTERS[name](*pair)
    short = SAMPLED | {"max_new_tokens": 5}
    second = [*PROMPT, 65, 66]
    third = [*second, *sb.generate(target, second, drafter, **short).tokens, 67]
    wanted = sb.generate(target, third, drafter, **short).rounds
    with interrupted_at(-1) as left:
        sb.generate(target, second, drafter, cache=sb.PrefixCache(), **short)
    for line in range(1, -left[0], -left[0] // 60):
        sb.generate(target, PROMPT, drafter, cache=(cache := sb.PrefixCache()), max_new_tokens=3)
        with interrupted_at(line):
            sb.generate(target, second, drafter, cache=cache, **short)
        assert sb.generate(target, third, drafter, cache=cache, **short).rounds == wanted
        assert cache.reused >= len(PROMPT) - 1


def test_an_open_stream_and_a_later_call_do_not_disturb_each_other(pair):
    target, cache = pair[0], sb.PrefixCache()
    wanted = sb.generate(target, PROMPT, **SAMPLED).rounds
    stream = sb.stream(target, PROMPT, cache=cache, **SAMPLED)
    started = [next(stream), next(stream)]
    sb.generate(target, [*PROMPT[:9], 1, 2], cache=cache, max_new_tokens=20)
    assert [*started, *stream] == wanted


def test_nothing_is_reused_for_another_target(pair):
    cache = sb.PrefixCache()
    for target in (*pair, replace(pair[0])):
        sb.generate(target, PROMPT, cache=cache, max_new_tokens=2)
        assert cache.reused == 0


def switch_on_a_hook(module):
    """As switching a LoRA on does, this changes what a layer computes, and no weight."""
    module.model.layers[0].self_attn.v_proj.register_forward_hook(lambda _, __, y: -y)


CHANGES = {
    "new weights": lambda module: module.load_state_dict(tiny_module(seed=1).state_dict()),
    "a merge into data": lambda module: module.model.layers[0].mlp.up_proj.weight.data.mul_(-1),
    "one embedding": lambda module: module.model.embed_tokens.weight.data[7].add_(0.5),
    "another precision": lambda module: module.to(torch.float64),
    "a hook": switch_on_a_hook,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_nothing_is_reused_once_the_weights_have_changed(change):
    module, cache, prompt = tiny_module(), sb.PrefixCache(), [3, 7, 3, 7, 9, 3, 7, 1]
    target = sb.load(module)
    drafter = sb.ModelDrafter(target, 3)
    for _ in range(2):
        sb.generate(target, prompt, drafter, cache=cache, max_new_tokens=4)
    assert cache.reused == len(prompt) - 1
    change(module)
    result = sb.generate(target, prompt, drafter, cache=cache, max_new_tokens=12)
    assert cache.reused == 0
    assert result.tokens == greedy(module, prompt, 12)
    assert result.acceptance_rate == 1  # So the draft model started afresh too.


def test_a_draft_model_on_the_adapter_reads_a_long_turn_in_pieces():
    module, widths = tiny_module(max_position_embeddings=1024), []
    model, cache, prompt = sb.load(module), sb.PrefixCache(), [n * n % 32 for n in range(600)]
    drafter = sb.ModelDrafter(model, 2)
    sb.generate(model, prompt[:20], drafter, cache=cache, max_new_tokens=3)
    wanted = greedy(module, prompt, 5)
    module.get_input_embeddings().register_forward_hook(
        lambda _, x, __: widths.append(x[0].numel())
    )
    result = sb.generate(model, prompt, drafter, cache=cache, max_new_tokens=5)
    assert (result.tokens, result.acceptance_rate) == (wanted, 1)
    assert max(widths) == 128


def test_sampling_is_exact_whatever_the_cache_held():
    target, cache = sb.TableModel.random(3, 0), sb.PrefixCache()
    drafter, options = sb.ModelDrafter(sb.TableModel.random(3, 1), 2), {"temperature": 1.0}

    def run(chance):
        result = sb.generate(
            target, [0, 1, 2], drafter, max_new_tokens=4, seed=chance, cache=cache, **options
        )
        return tuple(result.tokens)

    wanted = exactness.wanted_texts(target, [0, 1, 2], 4, sb.Sampling(1.0), None)
    assert exactness.worst_text(exactness.distribution_of(run), wanted).error < 1e-9
    assert cache.reused == 2


def test_a_batch_refuses_it():
    with pytest.raises(ValueError, match="not a batch"):
        sb.generate_batch(sb.TableModel([1.0]), [[0]], cache=sb.PrefixCache())


@pytest.mark.parametrize("name", ["chain", "mtp", "eagle3"])
def test_a_long_prompt_needs_no_square_mask_after_a_prefix_or_in_a_batch(name, pair, monkeypatch):
    target, drafter, long = pair[0], DRAFTERS[name](*pair), PROMPT * 30
    wanted = sb.generate(target, long, drafter, **SAMPLED).rounds
    sb.generate(target, PROMPT, drafter, cache=(cache := sb.PrefixCache()))
    widths, additive_mask = [0], sb.Layout.additive_mask

    def noting(layout, dtype):
        widths.append(layout.slots.shape[1])
        return additive_mask(layout, dtype)

    monkeypatch.setattr(sb.Layout, "additive_mask", noting)
    assert sb.generate(target, long, drafter, cache=cache, **SAMPLED).rounds == wanted
    assert sb.generate_batch(target, [long, PROMPT], drafter, **SAMPLED)[0].rounds == wanted
    assert max(widths) <= 128
