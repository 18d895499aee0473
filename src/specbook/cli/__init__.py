"""The `specbook` command. Each subcommand is one file, with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

import torch

from specbook.cli import advise, bench, generate, selfcheck, train_head
from specbook.version import __version__

COMMANDS = {
    "generate": generate,
    "bench": bench,
    "train-head": train_head,
    "advise": advise,
    "selfcheck": selfcheck,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="specbook", description="The tools of Speculative Decoding from Scratch."
    )
    parser.add_argument("--version", action="version", version=f"specbook {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(arguments)
    try:
        if getattr(options, "column", None) and not options.prompts:
            raise ValueError("--column names a field of the file in --prompts, and there is none")
        return COMMANDS[options.command].run(options)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except (ValueError, OSError, MemoryError, torch.OutOfMemoryError, FloatingPointError) as error:
        print(f"specbook {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130
