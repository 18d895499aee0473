"""`min_p`, `logprobs` and `logits_processor`, against `transformers` and against arithmetic."""

import math

import pytest
import torch
import transformers

import specbook as sb
from specbook.verify import exactness
from support import oracle_logits, random_head

PROMPT = [3, 7, 3, 7, 9, 3]
DRAFTERS = {
    "plain": lambda target: None,
    "chain": lambda target: sb.ModelDrafter(target, 3),
    "tree": lambda target: sb.ModelDrafter(target, width=[3, 2]),
    "n-gram": lambda target: sb.NGramDrafter(4),
    "head": lambda target: sb.Eagle3Drafter(random_head("eagle3", target, range(8))),
}
every_drafter = pytest.mark.parametrize("make", DRAFTERS.values(), ids=DRAFTERS)


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@pytest.mark.parametrize(
    ("width", "tokens", "rule"), [(1, 4, None), (2, 3, None), (1, 4, sb.accept_block)]
)
def test_sampling_stays_exact(width, tokens, rule, monkeypatch):
    no_repeats = transformers.NoRepeatNGramLogitsProcessor(3)
    cases = {
        "min-p": (sb.Sampling(1.0, min_p=0.5), None),
        "a processor": (sb.Sampling(1.0, logits_processor=no_repeats), None),
        "one that may keep state": (sb.Sampling(1.0, logits_processor=no_repeats.__call__), None),
        "a processor and an end": (sb.Sampling(1.0, logits_processor=no_repeats), 1),
    }
    monkeypatch.setattr(exactness, "CASES", cases)
    checked = sb.check_exact(lambda draft: sb.ModelDrafter(draft, 2, width), rule, tokens=tokens)
    assert checked.exact
    assert checked.cases.keys() == cases.keys()


def test_min_p_cuts_where_transformers_does():
    logits = torch.randn(1, 50, generator=torch.Generator().manual_seed(0))
    wanted = transformers.MinPLogitsWarper(0.02)(None, logits / 0.7).softmax(-1)[0]
    assert 1 < wanted.count_nonzero() < 50
    torch.testing.assert_close(sb.Sampling(0.7, min_p=0.02).probs(logits[0]), wanted)


@every_drafter
def test_logprobs_are_the_targets_own_whatever_the_settings(make, target, tiny_llama):
    def flattening(input_ids, scores):
        return scores.mul_(0.3)

    options = {"temperature": 2.0, "top_k": 9, "seed": 1, "logits_processor": flattening}
    result = sb.generate(target, PROMPT, make(target), max_new_tokens=25, logprobs=True, **options)
    logits = oracle_logits(tiny_llama[1], PROMPT + result.tokens)[len(PROMPT) - 1 : -1]
    wanted = logits.log_softmax(-1)[range(25), result.tokens].tolist()
    assert result.logprobs == pytest.approx(wanted, abs=2e-3)


def test_logprobs_end_with_the_text_and_come_only_when_asked_for():
    target = sb.TableModel([[0.2, 0.8, 0], [0.4, 0, 0.6], [1.0, 0, 0]], eos_token_ids=[2])
    (result,) = sb.generate_batch(target, [[0]], sb.ModelDrafter(target, 4), logprobs=True)
    assert result.logprobs == pytest.approx([math.log(0.8), math.log(0.6)])
    assert sb.generate(target, [0]).logprobs is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_p": 1.5}, "min_p"),
        ({"logprobs": 5}, "logprobs"),
        ({"cache": sb.Cache(4)}, "PrefixCache"),
        ({"logits_processor": "json"}, "logits_processor must be"),
        ({"logits_processor": lambda ids, scores: None}, r"shape \[1, 2\]"),
        ({"logits_processor": lambda ids, scores: scores - math.inf}, "no token allowed"),
    ],
)
def test_a_bad_setting_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        sb.generate(sb.TableModel([0.5, 0.5]), [0], **options)
