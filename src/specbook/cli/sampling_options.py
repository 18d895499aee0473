"""The sampling flags, which `generate`, `advise` and `bench` share."""

import argparse
from typing import Any

from specbook.bench.recording import SAMPLING_SETTINGS
from specbook.core import Sampling
from specbook.core.arguments import real_number


def add_sampling_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("sampling")
    add = group.add_argument
    add("--temperature", type=float, help="(default: 0, greedy)")
    add("--top-k", type=int, help="keep this many of the likeliest tokens")
    add("--top-p", type=float, help="keep the fewest tokens that reach this")
    add("--min-p", type=float, help="keep tokens this share as likely as the best")
    add("--repetition-penalty", type=float, help="(default: 1, off)")
    return group


def sampling_options(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, checked, as keywords of `generate`."""
    flags = {name: getattr(options, name) for name in SAMPLING_SETTINGS}
    given = {name: value for name, value in flags.items() if value is not None}
    real_number("--temperature", given.get("temperature", 0))
    Sampling(**given)  # It checks the rest.
    return given
