"""Where a command's report goes: tables on standard output, JSON there or in a file."""

import argparse
from pathlib import Path
from typing import Protocol

from specbook.api.view import printable
from specbook.bench.recording import Recording
from specbook.bench.report_file import check_report_file, save_report

STANDARD_OUTPUT = "-"


class Deliverable(Protocol):
    def as_text(self) -> str: ...

    def to_json(self, include_private: bool = False) -> str: ...


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json",
        nargs="?",
        const=STANDARD_OUTPUT,
        metavar="FILE",
        help="save the report as JSON; with no FILE, print that in place of the tables",
    )
    parser.add_argument(
        "--include-private",
        action="store_true",
        help="keep whole paths in the report, and in a benchmark the text of your prompts",
    )


def report_file(flag: str, name: str, command: str) -> Path:
    """The file that `flag` names for a report of `command`, checked before any long work."""
    file = Path(name).expanduser()
    try:
        check_report_file(file, command)
    except ValueError as error:
        raise ValueError(f"{flag} {error}") from error
    return file


def json_file(options: argparse.Namespace) -> Path | None:
    """The file that `--json` names, if it names one."""
    if options.json in (None, STANDARD_OUTPUT):
        return None
    return report_file("--json", options.json, options.command)


def deliver(report: Deliverable, options: argparse.Namespace, file: Path | None) -> None:
    """Save `report` in any `file`, and print it even if that fails."""
    if options.json == STANDARD_OUTPUT:
        print(report.to_json(options.include_private), end="")
        return
    # Advice is printed as it is, because its settings need the real paths.
    if isinstance(report, Recording) and not options.include_private:
        report = report.shareable()
    try:
        if file:
            save_report(file, report.to_json(options.include_private), options.command)
    finally:
        print(printable(report.as_text()), end="", flush=True)
