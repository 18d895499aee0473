import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import specbook as sb
from specbook.api.job import make_job
from specbook.core.loop import prefill, run_round
from support import Proposing, byte_tokenizer, greedy, next_logits, reciting, saying

TARGET = sb.TableModel.random(4, seed=3)


@st.composite
def any_drafter(draw, truth, prompt_length, vocab_size):
    """A different tree each round, whose nodes are right or wrong at random."""
    node = st.tuples(st.integers(0, 99), st.none() | st.integers(0, vocab_size - 1))
    plans = draw(st.lists(st.lists(node, max_size=9), min_size=1, max_size=6))

    def propose(row):
        written = len(row.tokens) - prompt_length
        tokens, parents, depths = [], [], {-1: -1}
        for index, (steps_back, token) in enumerate(plans[written % len(plans)]):
            parents.append(index - 1 - steps_back % (index + 1))
            depths[index] = depths[parents[-1]] + 1
            right = truth[(written + depths[index]) % len(truth)]
            tokens.append(right if token is None else token)
        drafter.drafts.append(sb.Draft.tree(tokens, parents))
        return drafter.drafts[-1]

    drafter = Proposing(propose)
    drafter.drafts = []
    return drafter


def assert_keeps_every_right_guess(result, drafter, text):
    """The text alone would be right with no drafting at all."""
    assert result.tokens == text
    for draft, record in zip(drafter.drafts, result.rounds[1:], strict=True):
        last = record.path[-1] if record.path else sb.ROOT
        if not record.finish_reason:
            assert record.drafted > 0 or not draft
            guessed_next = [
                t for t, p in zip(record.guesses, record.parents, strict=True) if p == last
            ]
            assert record.tokens[-1] not in guessed_next


@settings(max_examples=300)
@given(
    data=st.data(),
    seed=st.integers(0, 50),
    prompt=st.lists(st.integers(0, 3), min_size=1, max_size=5),
    count=st.integers(1, 16),
    penalty=st.sampled_from([1.0, 1.5]),
    end=st.none() | st.integers(0, 3),
)
def test_any_draft_at_all_gives_plain_decodings_text(data, seed, prompt, count, penalty, end):
    target = sb.TableModel.random(4, seed)
    truth = greedy(target, prompt, count, penalty)
    drafter = data.draw(any_drafter(truth, len(prompt), 4))
    options = {"max_new_tokens": count, "repetition_penalty": penalty, "eos_token_id": end}
    expected = truth[: truth.index(end) + 1] if end in truth else truth
    assert_keeps_every_right_guess(
        sb.generate(target, prompt, drafter, **options), drafter, expected
    )
    assert sb.generate(target, prompt, **options).tokens == expected


@pytest.fixture(scope="module", params=["ours", "adapter"])
def network(request, tiny_llama):
    folder, oracle = tiny_llama
    return sb.load(folder if request.param == "ours" else oracle, device="cpu"), oracle


@settings(max_examples=40)
@given(data=st.data(), prompt=st.lists(st.integers(0, 31), min_size=1, max_size=5))
def test_any_draft_at_all_on_a_real_architecture(network, data, prompt):
    target, oracle = network
    truth = greedy(oracle, prompt, 12)
    drafter = data.draw(any_drafter(truth, len(prompt), 32))
    result = sb.generate(target, prompt, drafter, max_new_tokens=12)
    assert_keeps_every_right_guess(result, drafter, truth)


def test_rows_of_one_pass_each_equal_their_solo_run(network):
    target, oracle = network
    prompts, right, limits = [[1], [2, 3, 4, 5, 6], [7, 8, 9]], [0, 2, 3], [10, 4, 14]
    truths = [greedy(oracle, prompt, 20) for prompt in prompts]

    def propose(row):
        ahead = truths[row.index][len(row.tokens) - len(prompts[row.index]) :][:3]
        return sb.Draft.chain([(t + (i >= right[row.index])) % 32 for i, t in enumerate(ahead)])

    drafter = Proposing(propose)
    job = make_job(target, prompts, drafter, max_rows=3)
    job.requests[:] = [each._replace(limit=n) for each, n in zip(job.requests, limits, strict=True)]
    rows = [job.row(index, index) for index in range(3)]
    for row in rows:
        prefill(row, drafter)
    assert [record.accepted for record in run_round(rows, drafter)] == right
    while running := [row for row in rows if not row.stopper.finish_reason]:
        run_round(running, drafter)
    for row, prompt, truth, limit in zip(rows, prompts, truths, limits, strict=True):
        assert row.tokens == prompt + truth[:limit]


def test_a_drafter_is_started_and_shown_every_node():
    events = []

    class Watching(sb.Drafter):
        def start(self, row, prompt_pass):
            events.append(("start", len(row.tokens), len(prompt_pass.hidden)))

        def propose(self, row, budget):
            events.append(("propose", budget))
            row.state[self] = list(row.tokens)
            return sb.Draft.tree([0, 1, 2, 3], [-1] * 4)

        def observe(self, row, seen):
            events.append(("observe", len(seen.path), len(seen.hidden)))
            for node in range(-1, 4):
                text = row.state[self] + seen.draft.tokens_to(node)
                torch.testing.assert_close(seen.logits[node + 1], next_logits(TARGET, text))

        def observe_end(self, row, seen):
            events.append(("end", len(seen.path), len(seen.hidden), row.tokens[3:]))

    sb.generate(TARGET, [0, 1, 2], sb.FallbackDrafter(Watching()), max_new_tokens=5)
    assert events == [
        *(("start", 4, 3), ("propose", 3), ("observe", 1, 5), ("propose", 1)),
        ("end", 1, 5, greedy(TARGET, [0, 1, 2], 5)),
    ]


@pytest.mark.parametrize("wrap", [sb.FallbackDrafter, sb.DepthByLoad, lambda drafter: drafter])
def test_each_text_that_a_drafter_met_ends_once_however_it_ends(wrap):
    ended, (target, _) = [], saying("abcdefg")
    drafter = Proposing(lambda row: sb.Draft.chain(sb.encode(target, "bc")))
    drafter.observe_end = lambda row, _: ended.append(target.tokenizer.decode(row.tokens[1:]))
    (end,) = sb.encode(target, "b")
    for options in ({"max_new_tokens": 5}, {"stop": "cd"}, {"eos_token_id": end}, {"stop": "a"}):
        sb.generate_batch(target, [[0], [1]], wrap(drafter), **options)
    assert ended == ["abcde", "abcde", "abcd", "abcd", "ab", "ab"]


def test_each_count_and_rate_has_its_own_name():
    target = reciting([0, 1, 2, 3, 4, 5], 7, eos_token_ids=[2])
    result = sb.generate(target, [0], Proposing(lambda row: sb.Draft.chain([1, 6, 3, 6])))
    record = result.rounds[1]
    assert (record.drafted, record.examined, record.accepted, record.emitted) == (4, 2, 1, 2)
    assert (result.acceptance_rate, result.draft_yield, result.tokens_per_round) == (0.5, 0.25, 1.5)


def test_plain_decoding_is_one_token_a_round_with_no_rate():
    result = sb.generate(TARGET, [0], max_new_tokens=5)
    assert result.tokens_per_round == 1
    assert math.isnan(result.acceptance_rate)


@pytest.mark.parametrize("interrupted_pass", range(1, 9))
def test_the_call_after_an_interruption_is_correct(interrupted_pass, monkeypatch):
    model = sb.TableModel.random(4, seed=3)
    drafter, compute, passes = sb.ModelDrafter(model, 2), model.compute, iter(range(1, 999))

    def interrupting(*arguments):
        output = compute(*arguments)
        if next(passes) == interrupted_pass:
            raise KeyboardInterrupt
        return output

    monkeypatch.setattr(model, "compute", interrupting)
    with pytest.raises(KeyboardInterrupt):
        sb.generate(model, [1, 2], drafter, max_new_tokens=12)
    result = sb.generate(model, [0], drafter, max_new_tokens=12)
    assert (result.tokens, result.acceptance_rate) == (greedy(model, [0], 12), 1)


def test_two_open_streams_share_a_drafter_and_leave_gradients_on():
    drafter = sb.ModelDrafter(TARGET, 2)
    streams = [sb.stream(TARGET, [first], drafter, max_new_tokens=10) for first in (0, 1)]
    texts = [[], []]
    for records in zip(*streams, strict=True):
        assert torch.is_grad_enabled()
        for text, record in zip(texts, records, strict=True):
            assert record.accepted == (2 if text else 0)
            text += record.tokens
    assert texts == [greedy(TARGET, [0], 10), greedy(TARGET, [1], 10)]


@pytest.mark.parametrize("prompt", [[1, 2], (1, 2), np.array([1, 2]), torch.tensor([1, 2])])
def test_ids_come_in_any_sequence_and_are_left_unchanged(prompt):
    assert sb.generate(TARGET, prompt, max_new_tokens=3).tokens == greedy(TARGET, [1, 2], 3)
    assert list(map(int, prompt)) == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "gpt2"}, "target must be a model"),
        ({"prompt": []}, "prompt is empty"),
        ({"prompt": ""}, "prompt is empty"),
        ({"prompt": "caf\udce9"}, r"holds '\\udce9'"),
        ({"prompt": "a" * 10**7}, "10,000,000 characters.*1024-token context"),
        ({"prompt": None}, "prompt must be"),
        ({"prompt": [0] * 1024}, "prompt has 1024 tokens"),
        ({"prompt": [256]}, "prompt holds the id 256"),
        ({"prompt": [-1]}, "prompt holds the id -1"),
        ({"prompt": [[0, 1]]}, "not a token id"),
        ({"prompt": sb.chat("hi")}, "no chat template"),
        ({"target": TARGET, "prompt": "hi"}, "no tokenizer"),
        ({"target": TARGET, "stop": "x"}, "stop needs text"),
        ({"drafter": TARGET}, "drafter must be"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"max_new_tokens": 2.5}, "max_new_tokens"),
        ({"temperature": -0.1}, "temperature"),
        ({"temperature": math.nan}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 0}, "top_p"),
        ({"top_p": 1.01}, "top_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"seed": "one"}, "seed"),
        ({"stop": [""]}, "stop must"),
        ({"stop": 5}, "stop must"),
        ({"eos_token_id": 256}, "eos_token_id"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"rule": "greedy"}, "rule must"),
    ],
)
def test_a_bad_argument_is_named_before_any_pass(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        sb.stream(**({"target": saying("hi")[0], "prompt": [0]} | arguments))


def test_chat_messages_go_through_the_template():
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = (
        "Q:{{messages[0].content}}{% if add_generation_prompt %} A:{% endif %}"
    )
    model = reciting([0], 256, tokenizer=tokenizer)
    assert tokenizer.decode(sb.encode(model, sb.chat("hi"))) == "Q:hi A:"
    with pytest.raises(ValueError, match="'role' and 'content'"):
        sb.encode(model, [{"role": "user", "text": "hi"}])


@pytest.mark.parametrize(
    ("proposal", "cause"),
    [
        (lambda: [1, 2], "is a list"),
        (lambda: sb.Draft.chain([4]), "the id 4"),
        (lambda: sb.Draft.tree([1, 2], [1, -1]), "earlier nodes"),
        (lambda: sb.Draft.chain([1, 2], [None]), "same length"),
        (lambda: sb.Draft.tree([1] * 65, [-1] * 65), "max_nodes"),
        (lambda: sb.Draft.chain([1], [torch.ones(3) / 3]), "shape"),
        (lambda: sb.Draft.chain([1], [torch.eye(4)[0]]), "could not have drawn"),
        (lambda: sb.Draft.chain([1], [torch.ones(4)]), "add up to 4"),
    ],
)
def test_a_faulty_drafter_is_told_what_it_did(proposal, cause):
    with pytest.raises(ValueError, match=cause):
        sb.generate(TARGET, [0], Proposing(lambda row: proposal()))


def test_a_rule_cannot_keep_a_guess_without_its_parent():
    def skipping(draft, target_probs, chance):
        return sb.Verdict([1] if draft else [], 0)

    with pytest.raises(ValueError, match="not a path"):
        sb.generate(TARGET, [0], sb.ModelDrafter(TARGET, 2), rule=skipping)


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"matplotlib", "IPython", "transformers", "specbook.teach"}
    script = f"import sys, specbook; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_chain_longer_than_max_nodes_is_cut_to_its_budget():
    drafter = Proposing(lambda row: sb.Draft.chain([1] * 9))
    drafter.max_nodes = 3
    assert sb.generate(TARGET, [0], drafter, max_new_tokens=20).rounds[1].drafted == 3


def test_a_drafter_cannot_have_the_cache_reserve_an_absurd_number_of_slots():
    drafter = Proposing(lambda row: sb.Draft())
    drafter.max_nodes = 10**13
    with pytest.raises(ValueError, match=r"max_nodes.*limit is 65,536"):
        sb.generate(TARGET, [0], drafter)
