"""The reader's engine: exact, and the package's equal. `tests/models` runs it on every family."""

from functools import partial

import pytest
import torch

import specbook as sb
from specbook import scratch, teach
from specbook.scratch import (
    Chance,
    ConfidentDrafter,
    Drafter,
    Fallback,
    Guess,
    Lookup,
    ModelDrafter,
    Sampling,
    collect,
    generate,
    speculate,
)
from support import saying, tiny_module

DRAFTERS = {
    "model": lambda draft: ModelDrafter(draft, 2),
    "confident": lambda draft: type("Wary", (ConfidentDrafter,), {"threshold": 0.55})(draft, 2),
    "lookup": lambda draft: Lookup(),
    "fallback": lambda draft: Fallback(Lookup(min_match=2), ModelDrafter(draft, 2)),
}
every_drafter = pytest.mark.parametrize("make", DRAFTERS.values(), ids=DRAFTERS)
PROMPT = [3, 1, 4, 1, 5, 3, 1]


def greedy_run(target, drafter, count=20, prompt=PROMPT):
    return teach.record(speculate, target, prompt, count, Sampling(), Chance(), drafter)


@every_drafter
def test_it_passes_enumeration(make):
    assert teach.enumerate_loop(speculate, make(sb.TableModel.random(3, seed=1)))


def test_enumeration_fails_a_drafter_that_misreports_its_q():
    class Liar(Drafter):
        def propose(self, text, k, sampling, chance):
            return [Guess(0, torch.ones(3).double() / 3)][:k]

    assert not teach.enumerate_loop(speculate, Liar())


def test_enumeration_refuses_a_drafter_that_never_guesses():
    with pytest.raises(ValueError, match="no guess"):
        teach.enumerate_loop(speculate, Lookup(min_match=6))


def test_a_draft_that_is_too_long_cannot_lengthen_the_text():
    class Eager(Drafter):
        def propose(self, text, k, sampling, chance):
            return [Guess(0)] * 9

    assert (
        collect(speculate(sb.TableModel([1.0]), [0], 4, Sampling(), Chance(), Eager())) == [0] * 4
    )


def test_enumeration_fails_a_loop_that_writes_past_an_end_token():
    def endless(target, *arguments):
        return speculate(sb.TableModel(target.lookup), *arguments)

    cases = teach.enumerate_loop(endless, Lookup()).cases
    assert [name for name, worst in cases.items() if worst.error > 1e-9] == ["an end token"]


@pytest.mark.parametrize("seed", range(10))
def test_from_one_seed_it_makes_the_packages_rounds(seed):
    target = sb.TableModel.random(6, seed, eos_token_ids=[5] * (seed % 2))
    draft = sb.TableModel.random(6, seed + 100)
    settings = {"temperature": 0.9, "top_k": 5, "top_p": 0.95, "repetition_penalty": 1.2}
    sampling, drafter = Sampling(**settings), ModelDrafter(draft, 3)
    ours = teach.record(speculate, target, PROMPT, 30, sampling, Chance(seed), drafter)
    theirs = sb.generate(
        target, PROMPT, sb.ModelDrafter(draft, 3), max_new_tokens=30, seed=seed, **settings
    )
    assert ours.rounds == theirs.rounds


@every_drafter
def test_greedy_text_is_plain_decodings_and_guesses_are_kept(make):
    target = sb.TableModel.random(6, seed=0)
    run = greedy_run(target, make(target), count=60)
    assert run.tokens == collect(generate(target, PROMPT, 60, Sampling(), Chance()))
    assert run.accepted > 0


def test_a_draft_model_that_sat_out_some_rounds_still_guesses_from_the_right_text():
    class Sometimes(Drafter):
        def propose(self, text, k, sampling, chance):
            return [Guess(0)] * min(k, 2) if len(text) % 3 == 0 else []

    target = sb.TableModel.random(6, seed=0)
    run = greedy_run(target, Fallback(Sometimes(), ModelDrafter(target, 3)), count=60)
    from_the_model = [each for each in run.rounds if each.drafted == 3]
    assert 0 < len(from_the_model) < len(run.rounds) - 2
    assert all(each.accepted == 3 for each in from_the_model)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_shortest_texts(count):
    target = sb.TableModel.random(6, seed=0)
    assert len(greedy_run(target, ModelDrafter(target, 4), count, prompt=[0]).tokens) == count


def test_its_llama_gives_the_logits_of_transformers_and_can_draft_for_itself():
    module = tiny_module().float()
    llama = scratch.Llama(module.state_dict(), module.config)
    cache = llama.new_cache(9)
    logits = [llama.forward(part, cache).logits for part in (PROMPT[:3], PROMPT[3:4], PROMPT[4:])]
    with torch.no_grad():
        wanted = module(torch.tensor([PROMPT])).logits[0]
    torch.testing.assert_close(torch.cat(logits), wanted, atol=1e-4, rtol=1e-4)

    llama.eos_token_ids = ()
    passes = list(speculate(llama, PROMPT, 13, Sampling(), Chance(), ModelDrafter(llama, 3)))
    assert list(map(len, passes)) == [1, 4, 4, 4]
    assert collect(passes) == collect(generate(llama, PROMPT, 13, Sampling(), Chance()))


def test_a_race_times_each_pass_takes_turns_and_refuses_another_text():
    model, _ = saying("abcdefghijklmnop")
    order = []

    def noted(name, loop):
        def run(prompt, count):
            for gained in loop(prompt, count):
                order.append(name)
                yield gained

        return run

    greedy = {"sampling": Sampling(), "chance": Chance()}
    plain = partial(generate, model, **greedy)
    drafted = partial(speculate, model, **greedy, drafter=ModelDrafter(model, 2))
    runs = teach.race_loops(model, [0], 7, {"p": noted("p", plain), "d": noted("d", drafted)})
    # Whoever is behind goes next, and they take it in turns to win a tie.
    assert "".join(order[-10:]) == "pddppppdpp"
    assert [len(run.round_seconds) for run in runs.values()] == [7, 3]
    assert runs["d"].result.text == runs["p"].result.text != ""
    with pytest.raises(AssertionError, match="the texts differ"):
        teach.race_loops(model, [0], 7, {"p": plain, "wrong": lambda _, count: iter([[1] * count])})


def test_a_race_on_the_readers_llama_tells_a_tie_from_a_fault():
    module = tiny_module().float()
    llama = scratch.Llama(module.state_dict(), module.config)
    llama.eos_token_ids = ()
    plain = partial(generate, llama, sampling=Sampling(), chance=Chance())
    logits = llama.forward(PROMPT, llama.new_cache(len(PROMPT))).logits[-1]
    best, worst = int(logits.argmax()), int(logits.argmin())
    loops = {"plain": plain, "other": lambda prompt, count: iter([[worst]])}
    with pytest.raises(AssertionError, match="the texts differ"):
        teach.race_loops(llama, PROMPT, 1, loops)

    lm_head = llama.weights["lm_head.weight"] = llama.weights["lm_head.weight"].clone()
    lm_head[worst] = lm_head[best]
    loops["plain"] = lambda prompt, count: iter([[best]])
    runs = teach.race_loops(llama, PROMPT, 1, loops)
    assert [run.result.tokens for run in runs.values()] == [[best], [worst]]
