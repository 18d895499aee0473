"""Recurrent and hybrid targets, whose state is saved and restored."""

import pytest
import torch

import specbook as sb
from specbook.models import hybrid
from specbook.verify import exactness
from support import (
    Proposing,
    assert_serves_the_chapters_engine,
    greedy,
    oracle_logits,
    saved,
    tiny_module,
)

LINEAR = {f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")}
FAMILIES = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
    "jamba": {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "use_mamba_kernels": False,
        "num_experts": 2,
    },
    "qwen3_next": LINEAR
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 8,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "mlp_only_layers": [0, 1],
    },
}
PROMPT = [3, 7, 3, 7, 9, 3]


@pytest.fixture(scope="module", params=FAMILIES)
def module(request):
    return tiny_module(request.param, **FAMILIES[request.param])


def right_for(kept, wanted):
    """A drafter of three guesses, of which the first `kept` are right."""

    def draft(row):
        ahead = wanted[len(row.tokens) - len(PROMPT) :][:3]
        return sb.Draft.chain([(t + (n >= kept)) % 32 for n, t in enumerate(ahead)])

    return Proposing(draft)


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_the_text_is_plain_decodings_however_many_guesses_are_undone(module, kept):
    wanted = greedy(module, PROMPT, 30)
    result = sb.generate(sb.load(module), PROMPT, right_for(kept, wanted), max_new_tokens=30)
    assert result.tokens == wanted
    assert result.rounds[1].accepted == kept


@pytest.mark.parametrize("continuing", [None, "singly"])
@pytest.mark.parametrize("length", [0, 3, 6, 7, 17])
def test_any_rollback_gives_a_fresh_passs_logits(module, length, continuing):
    model, cache, text = sb.load(module), sb.Cache(40), list(range(1, 19))
    model.continuing = continuing or model.continuing
    model.forward(text[:6], cache)
    for token in text[6:]:
        model.forward([token], cache)
    cache.rollback(length)
    wanted = oracle_logits(module, [*text[:length], 5, 9, 2])[-3:]
    torch.testing.assert_close(model.forward([5, 9, 2], cache).logits, wanted, atol=2e-3, rtol=0)
    assert len(cache.recurrent.saved) <= hybrid.MOST_SAVED + 1


def test_a_round_takes_about_one_pass_and_never_rereads_much(module):
    model, wanted, widths = sb.load(module), greedy(module, PROMPT, 40), []
    if model.continuing == "singly":
        pytest.skip("this version of transformers continues its state a token at a time")
    with module.get_input_embeddings().register_forward_hook(
        lambda _, x, __: widths.append(x[0].numel())
    ):
        result = sb.generate(model, PROMPT, right_for(1, wanted), max_new_tokens=40)
    assert len(widths) <= 1.25 * len(result.rounds)
    assert max(widths) <= hybrid.MOST_REREAD + 4


def test_it_can_draft_and_be_read_from_a_folder(module, tmp_path):
    module = saved(
        tiny_module(module.config.model_type, **FAMILIES[module.config.model_type]), tmp_path
    )
    model = sb.load(tmp_path, device="cpu")
    result = sb.generate(model, PROMPT, sb.ModelDrafter(model, 3), max_new_tokens=20)
    assert result.tokens == greedy(module, PROMPT, 20)
    assert result.acceptance_rate == 1


def test_the_chapters_engine_runs_on_it(module):
    assert_serves_the_chapters_engine(sb.load(module), module, PROMPT)


def test_sampling_is_exact():
    target = sb.load(tiny_module("lfm2", vocab_size=3, **FAMILIES["lfm2"]).double())
    sampling, drafter = sb.Sampling(1.0), sb.NGramDrafter(2)
    wanted = exactness.wanted_texts(target, [0, 1, 0, 2, 0], 4, sampling, None)
    produced = exactness.produced_texts(target, [0, 1, 0, 2, 0], 4, sampling, None, drafter)
    assert exactness.worst_text(produced, wanted).error < 1e-6  # Its norms round to float32.


def test_trees_and_batches_are_refused_by_name(module):
    model, refusal = sb.load(module), rf"\({module.config.model_type}\) can verify only one chain"
    with pytest.raises(ValueError, match=refusal):
        sb.generate(model, PROMPT, Proposing(lambda row: sb.Draft.tree([1, 2], [-1, -1])))
    with pytest.raises(ValueError, match=refusal):
        sb.generate_batch(model, [PROMPT, PROMPT])
    assert [
        r.tokens for r in sb.generate_batch(model, [PROMPT, [4]], max_rows=1, max_new_tokens=5)
    ] == [greedy(module, prompt, 5) for prompt in (PROMPT, [4])]


@pytest.mark.parametrize("is_later_turn", [True, False])
def test_a_prefix_is_reused_from_a_saved_state_or_not_at_all(module, is_later_turn):
    model, cache, widths = sb.load(module), sb.PrefixCache(), []
    first = sb.generate(model, PROMPT, sb.NGramDrafter(), max_new_tokens=12, cache=cache)
    prompt = [*PROMPT, *first.tokens, 8, 9] if is_later_turn else PROMPT
    embeddings = module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, x, __: widths.append(x[0].numel())):
        tokens = sb.generate(model, prompt, max_new_tokens=8, cache=cache).tokens
    assert tokens == greedy(module, prompt, 8)
    assert cache.reused + sum(widths[1:]) == len(prompt) + 7  # The first checks the weights.
    assert (cache.reused >= len(PROMPT)) == is_later_turn


def test_a_prompt_whose_last_tokens_are_taken_back_is_still_reused_turn_after_turn(module):
    model, cache, opens_thought = sb.load(module), sb.PrefixCache(), [30, 31]
    history = [n * 7 % 29 for n in range(20)]
    sb.generate(model, history + opens_thought, max_new_tokens=12, cache=cache)
    for answer in ([], [5] * 18, [6] * 3):
        shared, history = len(history), history + answer
        result = sb.generate(model, history + opens_thought, max_new_tokens=12, cache=cache)
        assert result.tokens == greedy(module, history + opens_thought, 12)
        assert cache.reused >= shared - hybrid.MARGIN > 0
