"""The command line's part of `bench` for one user: the methods side by side."""

import argparse
from typing import TYPE_CHECKING, Any

from specbook.api.prompt import as_request, encode
from specbook.bench.llama_server import LlamaServer
from specbook.bench.methods import Benchmark, Method, Peer
from specbook.bench.report import Report
from specbook.bench.runs import LLAMA_CPP, SCRATCH, TRANSFORMERS
from specbook.bench.scratch_engine import ScratchEngine
from specbook.cli.bench_prompts import Selection
from specbook.cli.drafters import EVERY_METHOD, Choice
from specbook.cli.pair import fill_in_defaults, load_drafters, say
from specbook.cli.sampling_options import sampling_options
from specbook.core import Model, Sampling
from specbook.models.gguf_source import means_one_file
from specbook.models.placement import dtype_name
from specbook.prompts.tasks import task_prompts

if TYPE_CHECKING:
    from specbook.bench.peer import AssistedGeneration


def measure(options: argparse.Namespace) -> Report:
    choices = chosen_drafters(options)
    fill_in_defaults(options, choices, fewest_tokens=1)
    sampling = Sampling(**sampling_options(options))
    selection = Selection.of(options)
    # Only such runs compare fairly with another engine's.
    is_plainly_greedy = sampling.greedy and not sampling.reads_history
    if options.scratch and not is_plainly_greedy:
        raise ValueError(
            "--scratch races greedy decoding only, so leave out --temperature and "
            "--repetition-penalty"
        )
    server = None
    if options.llama_server is not None:
        if sampling.reads_history:  # Its penalty covers only the last few tokens.
            raise ValueError("--llama-server takes no --repetition-penalty")
        server = LlamaServer(options.llama_server, sampling)
    target, draft, drafters = load_drafters(options, choices)
    if server:
        server.check(target)
    requests = selection.requests(target)

    peers: dict[str, Peer] = {}
    about: dict[str, Any] = {
        "draft": draft.name if draft else None,
        "k": options.k,
        "source": selection.source,
        "context": selection.context,
        "peer_dtype": None,
        "peer_trials": {},
        "llama_server": None,
    }
    if draft and is_plainly_greedy and not options.no_peer:
        peer, about["peer_trials"] = load_peer(options, target, draft)
        if peer:
            peers[TRANSFORMERS] = peer
            about["peer_dtype"] = dtype_name(peer.dtype)
    if server:
        peers[LLAMA_CPP] = server
        about["llama_server"] = server.description
    if options.scratch:
        peers[SCRATCH] = scratch_engine(target, draft)

    methods = {name: Method(drafter) for name, drafter in drafters.items()}
    repeats = options.repeats or 1
    benchmark = Benchmark(target, methods, options.max_new_tokens, sampling, peers, repeats)
    return benchmark.run(requests, say, **about)


def scratch_engine(target: Model, draft: Model | None) -> ScratchEngine:
    if draft and (draft.vocab_size != target.vocab_size or draft.token_names != target.token_names):
        raise ValueError("--scratch needs a draft model with the target's very vocabulary")
    return ScratchEngine(target, draft)


def chosen_drafters(options: argparse.Namespace) -> dict[str, Choice]:
    choices: dict[str, Choice] = {}
    for text in options.drafter or ["model"]:
        if text.lower() == "all":
            choices |= {name: Choice.parse(name, options.k, optional=True) for name in EVERY_METHOD}
        elif text.lower() != "none":  # Plain decoding is always timed.
            choices[text] = Choice.parse(text, options.k)
    return choices


def load_peer(
    options: argparse.Namespace, target: Model, draft: Model
) -> "tuple[AssistedGeneration | None, dict[str, float]]":
    if draft.vocab_size != target.vocab_size:
        say("transformers takes unequal vocabularies for different tokenizers, so it is left out.")
        return None, {}
    if target.quantisation or any(map(means_one_file, (options.target, options.draft))):
        say("transformers would not run the same weights, so it is left out.")
        return None, {}

    # Imported late, because importing `transformers` takes seconds.
    from transformers.utils import logging

    from specbook.bench.peer import fastest_peer

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    say("Trying transformers in each precision, to compare with its faster one ...")
    prompt = encode(target, as_request(target, task_prompts("tune")[0].text))
    length = min(options.max_new_tokens, target.context_length - len(prompt))
    peer, trials = fastest_peer(options.target, options.draft, target.device, prompt, length)
    if peer is None:
        say("transformers does not fit in memory beside our models, so it is left out.")
    return peer, trials
