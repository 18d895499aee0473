"""The command line's part of `bench --users`."""

import argparse
from collections import Counter
from statistics import mean

from specbook.bench.load import DEPTHS, contenders, measure_load
from specbook.bench.load_report import LoadReport
from specbook.bench.methods import Request
from specbook.bench.recording import SAMPLING_SETTINGS
from specbook.cli.bench_prompts import Selection
from specbook.cli.drafters import Choice
from specbook.cli.pair import fill_in_defaults, load_drafters, refuse_options, say
from specbook.models.placement import dtype_name, free_bytes
from specbook.profiles import SMALL
from specbook.timing.passes import cache_bytes_per_token, known_curve

LOADS = [1, 2, 4, 8, 16, 32]
FEWEST_ANSWERS = 5
"""At a light load, it still writes this many answers' worth of tokens."""


def measure(options: argparse.Namespace) -> LoadReport:
    refuse_options(options, "--users", ("k", "llama_server", "scratch", *SAMPLING_SETTINGS))
    loads = parse_loads(options.users)
    has_head = options.target in (None, SMALL.id) and options.draft is None
    usual = "mtp" if has_head else "model"
    name, *others = options.drafter or [usual]
    if others or name.lower().startswith(("auto", "tree", "all", "none")):
        raise ValueError("--users races the depths of one --drafter of chains: mtp, model or ngram")
    choices = {name: Choice.parse(name, max(DEPTHS))}
    fill_in_defaults(options, choices, fewest_tokens=2)
    selection = Selection.of(options)
    target, draft, drafters = load_drafters(options, choices)
    if max(loads) > 1:
        target.check_trees()
    prompts = tasks_in_turn(selection.requests(target))
    racers = contenders(drafters[name])
    length = options.max_new_tokens

    runs = []
    longest_text = max(map(len, prompts)) + length
    row_bytes = len(racers) * longest_text * cache_bytes_per_token(target)
    for users in loads:
        if 2 * users * row_bytes > free_bytes(target.device):  # Drafters and logits need room too.
            say(f"The caches of {users} users, for every depth at once, do not fit in memory.")
            break
        tokens = max(users, FEWEST_ANSWERS) * length * (options.repeats or 1)
        new = measure_load(target, racers, prompts, users, tokens, length)
        say(f"{users} users: " + ", ".join(f"{run.method} {run.throughput:.0f}" for run in new))
        runs += new
    if not runs:
        raise MemoryError("no load fits: choose fewer --users, or a smaller --max-new-tokens")
    settings = {
        "target": target.name,
        "drafter": f"{name} ({draft.name})" if draft else name,
        "dtype": dtype_name(target.dtype),
        "kernel": target.kernel,
        "prompts": f"{len(prompts)} from {selection.source}",
        "mean_prompt_tokens": mean(map(len, prompts)),
        "max_new_tokens": length,
        "pass_seconds": list(known_curve(target).items()),
    }
    return LoadReport.made_here(target.device, settings, runs)


def tasks_in_turn(requests: list[Request]) -> list[list[int]]:
    """One prompt from each task before a second from any, so that a small batch sees them all."""
    seen: Counter[str] = Counter()
    ranked = []
    for request in requests:
        ranked.append((seen[request.task], request.ids))
        seen[request.task] += 1
    ranked.sort(key=lambda pair: pair[0])
    return [ids for _, ids in ranked]


def parse_loads(words: list[str]) -> list[int]:
    """The loads in `1 4 16` or `1,4,16`, in order."""
    given = " ".join(words).replace(",", " ").split()
    if not all(word.isdecimal() and int(word) > 0 for word in given):
        raise ValueError(f"--users takes whole numbers, 1 or more, not {' '.join(words)!r}")
    return sorted(set(map(int, given))) or LOADS
