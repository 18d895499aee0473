"""Time the methods against plain decoding: for one user, under load, or pass by pass."""

import argparse
from pathlib import Path
from typing import Any

from specbook.bench.load_report import LoadReport
from specbook.bench.pass_report import PassReport
from specbook.bench.recording import Recording, stored_in
from specbook.bench.report import Report
from specbook.cli import bench_methods, bench_passes, bench_users
from specbook.cli.chat_options import CHAT_OPTIONS, add_chat_arguments
from specbook.cli.drafters import HELP
from specbook.cli.output import add_json_argument, deliver, json_file
from specbook.cli.pair import add_pair_arguments, refuse_options
from specbook.cli.sampling_options import add_sampling_arguments
from specbook.core.arguments import whole_number
from specbook.prompts.tasks import SPLITS

REPORTS: list[type[Recording[Any]]] = [Report, LoadReport, PassReport]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--show", metavar="FILE", help="print a saved report, and measure nothing")
    add(
        "--users",
        nargs="*",
        metavar="N",
        help="race depths 0, 1, 3, 7 and dynamic at these loads (default: 1 2 4 8 16 32)",
    )
    add(
        "--random-weights",
        action="store_true",
        help="time passes of the default pair's architectures, with no download",
    )
    add = parser.add_argument
    add("--drafter", action="append", help=f"all, {HELP}. May be repeated (default: model)")
    add("--repeats", type=int, help="runs of each prompt (default: 1), or of each pass (15)")
    add("--no-peer", action="store_true", help="leave out transformers")
    add("--llama-server", metavar="URL", help="also race the llama.cpp server at this address")
    add("--scratch", action="store_true", help="also race the engine that the chapters build")

    add = parser.add_argument_group("prompts").add_argument
    add("--prompts", metavar="FILE", help="your own, as text, JSON or CSV")
    add("--column", metavar="NAME", help="the prompts' field in that file, if it is not plain")
    add("--split", choices=SPLITS, help="which of the book's own (default: report)")
    add("--task", action="append", help="only this task. May be repeated")
    add("--per-task", type=int, help="prompts from each task or category (default: all)")
    add("--context", type=int, default=0, help="tokens of other text to put before each prompt")
    add_sampling_arguments(parser)
    add_chat_arguments(parser)
    add_pair_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Exits with 1 if a method of ours changed the text by more than rounding explains."""
    file = json_file(options)
    if options.repeats is not None:
        whole_number("--repeats", options.repeats, at_least=1)
    report: Recording[Any]
    if options.show:
        report = open_report(options.show)
    elif options.random_weights:
        refuse_options(options, "--random-weights", CHAT_OPTIONS)
        report = bench_passes.measure(options)
    elif options.users is not None:
        report = bench_users.measure(options)
    else:
        report = bench_methods.measure(options)
    deliver(report, options, file)
    return int(any(divergence.verdict == "fault" for divergence in report.divergences))


def open_report(path: str | Path) -> Recording[Any]:
    """A saved report of any kind."""
    kind = stored_in(path)["kind"]
    for report in REPORTS:
        if kind in report.kinds:
            return report.read(path)
    raise ValueError(f"{path} is a report of {kind!r}, which bench does not make")
