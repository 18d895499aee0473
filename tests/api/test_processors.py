"""Logits processors, which are called just as plain decoding calls them."""

import threading

import pytest
import torch
import transformers

import specbook as sb
from support import Proposing, random_head, saying

PROMPT = [3, 7, 3, 7, 9, 3]
DRAFTERS = {
    "plain": lambda target: None,
    "chain": lambda target: sb.ModelDrafter(target, 3),
    "tree": lambda target: sb.ModelDrafter(target, width=[3, 2]),
    "n-gram": lambda target: sb.NGramDrafter(4),
    "head": lambda target: sb.Eagle3Drafter(random_head("eagle3", target, range(8))),
}
every_drafter = pytest.mark.parametrize("make", DRAFTERS.values(), ids=DRAFTERS)


def next_is_higher(batch, ids):
    """A grammar that has no answer for a text that has already broken it."""
    written = ids[len(PROMPT) :].tolist()
    assert all(b % 8 == (a + 1) % 8 for a, b in zip(written, written[1:], strict=False))  # noqa: RUF007
    return [token for token in range(32) if not written or token % 8 == (written[-1] + 1) % 8]


PROCESSORS = {
    "no repeats": [transformers.NoRepeatNGramLogitsProcessor(2)],
    "two": [
        transformers.SuppressTokensLogitsProcessor(list(range(8))),
        transformers.SequenceBiasLogitsProcessor([[[9, 11], 5.0], [[9], 3.0]]),
    ],
    "grammar": [transformers.PrefixConstrainedLogitsProcessor(next_is_higher, 1)],
}


@pytest.fixture(scope="module")
def target(tiny_llama):
    return sb.load(tiny_llama[0], device="cpu")


@every_drafter
@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_gives_the_text_that_transformers_does(make, name, target, tiny_llama):
    processors = transformers.LogitsProcessorList(PROCESSORS[name])
    options = {"max_new_tokens": 30, "repetition_penalty": 1.2, "logits_processor": processors}
    wanted = tiny_llama[1].generate(torch.tensor([PROMPT]), do_sample=False, **options)
    assert (
        PROMPT + sb.generate(target, PROMPT, make(target), **options).tokens == wanted[0].tolist()
    )


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_a_draft_model_obeys_a_processor_that_is_declared_stateless(temperature, target):
    grammar = sb.Stateless(PROCESSORS["grammar"][0])
    options = {"logits_processor": grammar, "temperature": temperature, "seed": 0}
    assert sb.generate(target, PROMPT, sb.ModelDrafter(target, 3), **options).acceptance_rate == 1


@pytest.mark.parametrize(
    "make", [DRAFTERS["chain"], lambda _: Proposing(lambda _: sb.Draft.chain([1, 0]))]
)
def test_a_processor_is_never_asked_what_follows_the_end(make):
    def watching(input_ids, scores):
        assert 1 not in input_ids
        return scores

    target = sb.TableModel([[0, 0, 1.0], [1.0, 0, 0], [0, 1.0, 0]], eos_token_ids=[1])
    assert sb.generate(target, [0], make(target), logits_processor=watching).tokens == [2, 1]


def test_nor_what_follows_a_stop_string():
    target, _ = saying("yes\nand so on")

    def watching(input_ids, scores):
        assert "\n" not in target.tokenizer.decode(input_ids[0])
        return scores

    drafter = sb.ModelDrafter(target, 6)
    assert sb.generate(target, [0], drafter, stop="s\n", logits_processor=watching).text == "ye"


def test_a_lossy_rule_still_gets_each_nodes_own_distribution():
    target = sb.TableModel([[0, 1.0, 0], [1.0, 0, 0], [0, 0, 1.0]])

    def keep_all(draft, target_probs, chance):
        return sb.Verdict(list(range(len(draft))), int(target_probs[-1].argmax()))

    options = {"rule": keep_all, "max_new_tokens": 3, "logits_processor": lambda _, scores: scores}
    drafter = Proposing(lambda row: sb.Draft.chain([2]))
    assert sb.generate(target, [0], drafter, **options).tokens == [1, 2, 2]


def test_a_draft_model_obeys_those_of_transformers_that_keep_no_state(target):
    options = {"logits_processor": PROCESSORS["two"] + PROCESSORS["no repeats"]}
    assert sb.generate(target, PROMPT, sb.ModelDrafter(target, 3), **options).acceptance_rate == 1


class Counting:
    """Forbids a token by the number of its own calls, as an automaton would."""

    def __init__(self):
        self.texts = []

    def __call__(self, input_ids, scores):
        self.texts.append(input_ids[0].tolist())
        scores[:, len(self.texts) % 3 :: 3] = -torch.inf
        return scores


@every_drafter
@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize("ending", [{}, {"eos_token_id": list(range(0, 32, 5))}])
def test_it_is_called_once_for_each_token_written_and_in_order(make, temperature, ending, target):
    for seed in range(4):
        processor, prompt = Counting(), [*PROMPT, seed]
        options = {"temperature": temperature, "seed": seed, "max_new_tokens": 24, **ending}
        result = sb.generate(target, prompt, make(target), logits_processor=processor, **options)
        tokens = result.tokens
        assert processor.texts == [prompt + tokens[:n] for n in range(len(tokens))]
        assert all(token % 3 != n % 3 for n, token in enumerate(tokens, start=1))


STATEFUL = {
    "guidance": lambda oracle: transformers.UnbatchedClassifierFreeGuidanceLogitsProcessor(
        1.5, oracle
    ),
    "SynthID": lambda _: transformers.SynthIDTextWatermarkLogitsProcessor(
        2, [4, 8, 15], 512, 1, 16, torch.device("cpu")
    ),
    "counting": lambda _: Counting(),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_one_with_state_gives_the_right_text_alone_and_in_a_batch(name, target, tiny_llama):
    oracle, prompts, drafter = tiny_llama[1], [PROMPT, [5, 6], PROMPT], sb.ModelDrafter(target, 3)

    def expected(prompt):
        processors = transformers.LogitsProcessorList([STATEFUL[name](oracle)])
        options = {"max_new_tokens": 20, "do_sample": False, "logits_processor": processors}
        return oracle.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()

    options = {"max_new_tokens": 20, "logits_processor": STATEFUL[name](oracle)}
    results = sb.generate_batch(target, prompts, drafter, **options)
    assert [result.tokens for result in results] == [expected(prompt) for prompt in prompts]
    alone = sb.generate(target, PROMPT, drafter, **options)
    assert alone.tokens == expected(PROMPT)
    assert 0 < alone.accepted < alone.drafted


def test_a_function_with_state_sees_a_batchs_texts_one_after_another(target):
    seen = []

    def noting(input_ids, scores):
        seen.append(int(input_ids[0, 0]))
        return scores

    sb.generate_batch(target, [[1], [2]], logits_processor=noting, max_new_tokens=3)
    assert seen == [1, 1, 1, 2, 2, 2]
    seen.clear()
    sb.generate_batch(target, [[1], [2]], logits_processor=sb.Stateless(noting), max_new_tokens=3)
    assert seen == [1, 2, 1, 2, 1, 2]


def test_one_that_cannot_be_copied_is_refused_by_a_batch_and_by_the_chi_square_test(target):
    processor = Counting()
    processor.lock = threading.Lock()
    with pytest.raises(ValueError, match="Counting, and it cannot be copied"):
        sb.generate_batch(target, [[1], [2]], logits_processor=processor)
    with pytest.raises(ValueError, match="must keep no state"):
        sb.chi_square_test(target, [1], sampling=sb.Sampling(1.0, logits_processor=processor))
    assert processor.texts == []


@pytest.mark.parametrize("wrap", [iter, lambda each: (one for one in each), set, tuple])
def test_processors_may_come_in_anything_that_can_be_iterated(wrap):
    target, no_zero = (
        sb.TableModel([0.7, 0.2, 0.1]),
        transformers.SuppressTokensLogitsProcessor([0]),
    )
    options = {"max_new_tokens": 3, "logits_processor": wrap([no_zero])}
    assert [r.tokens for r in sb.generate_batch(target, [[1], [2]], **options)] == [[1] * 3] * 2
