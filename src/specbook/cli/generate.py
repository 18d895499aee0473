"""Stream one answer, coloured by who wrote each token, and print its figures."""

import argparse
import os
import sys

from specbook.api.prompt import as_request
from specbook.api.view import LEGEND, ansi_span, printable, spans
from specbook.cli.chat_options import add_chat_arguments, chat_options
from specbook.cli.drafters import HELP, Choice
from specbook.cli.pair import add_pair_arguments, fill_in_defaults, load_drafters, say
from specbook.cli.sampling_options import add_sampling_arguments, sampling_options
from specbook.core.arguments import whole_number
from specbook.timing.timeline import Timeline, timed_generate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", help="what to ask")
    parser.add_argument("--raw", action="store_true", help="continue the text instead of chatting")
    parser.add_argument("--drafter", help=f"none, {HELP} (default: auto, or model with -k)")
    parser.add_argument("--stop", action="append", default=[], help="a string that ends the text")
    parser.add_argument(
        "--color", choices=("auto", "always", "never"), default="auto", help="auto: on a terminal"
    )
    add_chat_arguments(parser)
    add_pair_arguments(parser)
    sampling = add_sampling_arguments(parser)
    sampling.add_argument("--seed", type=int, help="repeats a sampled text")


def run(options: argparse.Namespace) -> int:
    _check_before_loading(options)
    sampling = sampling_options(options)
    chat_keywords = chat_options(options)
    if options.raw and chat_keywords:
        raise ValueError("--raw uses no chat template, so no --tools or --chat-template-kwargs")
    usual = "auto" if options.k is None else "model"
    name = options.drafter or usual
    choices = {} if name.lower() == "none" else {name: Choice.parse(name, options.k)}
    fill_in_defaults(options, choices, fewest_tokens=0)
    target, _, drafters = load_drafters(options, choices)
    on_terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    coloured = options.color == "always" or (options.color == "auto" and on_terminal)
    if coloured:
        key = "  ".join(ansi_span(role, label) for role, label in LEGEND.items())
        print(f"Key: {key}\n", file=sys.stderr)

    def print_round(so_far: Timeline) -> None:
        record = so_far.result.rounds[-1]
        if coloured:
            text = "".join(ansi_span(*span) for span in spans(record, target.tokenizer))
        else:
            text = printable(record.text)
        print(text, end="", flush=True)

    timeline = timed_generate(
        target,
        options.prompt if options.raw else as_request(target, options.prompt),
        drafters.get(name),
        on_round=print_round,
        max_new_tokens=options.max_new_tokens,
        seed=options.seed,
        stop=options.stop,
        **sampling,
        **chat_keywords,
    )
    print(flush=True)
    say("\n" + figures(timeline))
    return 0


def figures(timeline: Timeline) -> str:
    result = timeline.result
    lines = [
        str(timeline),
        f"{result.tokens_per_round:.2f} tokens a round, finish reason: {result.finish_reason}",
    ]
    if result.examined:
        lines.append(
            f"{result.drafted} guesses drafted, {result.examined} examined, "
            f"{result.accepted} accepted: acceptance rate {result.acceptance_rate:.0%}"
        )
    return "\n".join(lines)


def _check_before_loading(options: argparse.Namespace) -> None:
    """Loading takes a while, so find every mistake that can be found without a model."""
    if not options.prompt.strip():
        raise ValueError("prompt is empty")
    if "" in options.stop:
        raise ValueError("--stop is empty")
    if options.seed is not None:
        whole_number("--seed", options.seed, at_least=0)
