"""Small models, drafters and oracles that the tests share. No oracle here uses the loop."""

from collections import namedtuple

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import specbook as sb
from specbook import scratch
from specbook.drafters.kinds import KINDS
from specbook.prompts.entries import entries_in
from specbook.verify import exactness

HEAD_DRAFTERS = KINDS
every_head = pytest.mark.parametrize("kind", HEAD_DRAFTERS)

Encoded = namedtuple("Encoded", ["ids", "category"])

TINY = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.3,  # Large, so that a wrong mask or position moves the logits a lot.
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def tiny_module(model_type="llama", seed=0, attention="eager", **settings):
    """A `transformers` model with random weights."""
    config = transformers.AutoConfig.for_model(model_type, **(TINY | settings))
    torch.manual_seed(seed)
    module = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim == 1:  # Gains start at 1 and biases at 0, which would hide faults.
                parameter += 0.2 * torch.randn_like(parameter)
    return module.eval()


def saved(module, folder, dtype=torch.bfloat16, **options):
    """Save `module` in `dtype`, and return the same weights read back as the float32 oracle."""
    module.to(dtype).save_pretrained(folder, **options)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def oracle_logits(module, tokens):
    return module(torch.tensor([tokens]), use_cache=False).logits[0]


def next_logits(oracle, tokens):
    if isinstance(oracle, sb.TableModel):
        return oracle.probs_after(tokens).log()
    return oracle_logits(oracle, tokens)[-1]


def greedy(oracle, prompt, count, penalty=1.0):
    """Greedy decoding with no cache, from a table model or a `transformers` model."""
    tokens = list(prompt)
    for _ in range(count):
        logits = next_logits(oracle, tokens).tolist()
        for token in set(tokens):
            logits[token] *= 1 / penalty if logits[token] > 0 else penalty
        tokens.append(logits.index(max(logits)))
    return tokens[len(prompt) :]


def assert_serves_the_chapters_engine(model, oracle, prompt):
    """Its guesses are right in runs of differing length, so the rollbacks differ too."""
    wanted = greedy(oracle, prompt, 20)

    class Patchy(scratch.Drafter):
        def propose(self, text, k, sampling, chance):
            ahead = wanted[len(text) - len(prompt) :][: min(k, 3)]
            return [scratch.Guess((t + (n >= len(text) % 4)) % 32) for n, t in enumerate(ahead)]

    for drafter in (Patchy(), scratch.ModelDrafter(model, 3)):
        settings = scratch.Sampling(), scratch.Chance(), drafter
        passes = list(scratch.speculate(model, prompt, 20, *settings))
        assert scratch.collect(passes) == wanted
        assert len(passes) < 20


def produced_texts(table, prompt, drafter, count, **settings):
    """The real loop's distribution over texts of `count` tokens."""
    return exactness.produced_texts(table, prompt, count, sampled(**settings), None, drafter)


def largest_error(table, drafter, count=4, **settings):
    options = {"max_new_tokens": count, "temperature": 1.0} | settings
    runs = (sb.generate(table, [0], drafter, seed=seed, **options) for seed in range(200))
    assert any(run.drafted for run in runs), "with no guess, any drafter would be exact"
    wanted = exactness.wanted_texts(table, [0], count, sampled(**settings), None)
    produced = produced_texts(table, [0], drafter, count, **settings)
    return exactness.worst_text(produced, wanted).error


def sampled(temperature=1.0, **settings):
    return sb.Sampling(temperature, **settings)


class Proposing(sb.Drafter):
    """A drafter made from a function of the row."""

    def __init__(self, function):
        self.function = function

    def propose(self, row, budget):
        return self.function(row)


def reciting(tokens, vocab_size, **options):
    """A table model that, after a one-token prompt, is certain to write `tokens`."""

    def lookup(text):
        token = tokens[min(len(text), len(tokens)) - 1]
        return [float(token == other) for other in range(vocab_size)]

    return sb.TableModel(lookup, **options)


def byte_tokenizer(reverse=False):
    """One token for each byte, so that every wide character spans several tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=reverse)
    backend = Tokenizer(models.BPE({name: index for index, name in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


def saying(text):
    """A table model that writes `text` a byte at a time, and how many tokens that takes."""
    tokenizer = byte_tokenizer()
    tokens = tokenizer.encode(text)
    return reciting(tokens, 256, tokenizer=tokenizer), len(tokens)


def random_head(kind, target, vocabulary=None, depth=3, seed=0):
    """An untrained head. `vocabulary` defaults to all of the target's."""
    torch.manual_seed(seed)
    ids = torch.tensor(list(range(target.vocab_size) if vocabulary is None else vocabulary))
    return KINDS[kind].head_class.untrained(target, ids, depth).requires_grad_(False)


def encode_prompts(target, prompts, **keywords):
    """Each prompt's ids and category, as `race` and `advise` read them."""
    entries = entries_in(prompts, **keywords)
    return [Encoded(each.as_request(target).encode(target), each.category) for each in entries]
