"""Saving a report, in a new file or in place of an older report of the same command."""

import json
from pathlib import Path

from specbook.files import can_write, is_stream, write_whole

COMMANDS = {
    "methods": "bench",
    "users": "bench",
    "passes": "bench",
    "advice": "advise",
    "selfcheck": "selfcheck",
    "survey": "survey",
}
"""The command that makes each kind of report."""
LARGEST_REPORT_BYTES = 100_000_000
"""A larger file, such as a model's weights, is not worth reading to find that it is no report."""


def check_report_file(file: Path, command: str) -> None:
    """Raise a `ValueError` unless a report of `command` can go in `file` with nothing lost."""
    if not can_write(file):
        raise ValueError(f"cannot write to {file}: name a file in a folder that you can write to")
    if is_stream(file) or not file.exists() or file.stat().st_size == 0:
        return
    if COMMANDS.get(_kind_of(file)) != command:
        raise ValueError(
            f"would overwrite {file}, which is not a report of {command}: name another file"
        )


def save_report(file: Path, content: str, command: str) -> None:
    try:
        check_report_file(file, command)  # Again, since a file may have appeared during the work.
        write_whole(file, content.encode())
    except BrokenPipeError:  # Its reader has seen enough, which is no failure.
        raise
    except (OSError, ValueError) as error:
        raise OSError(f"the report was not saved, and {file} is unchanged: {error}") from error


def _kind_of(file: Path) -> str:
    """The kind of report that `file` holds, or "" if it holds anything else."""
    if file.stat().st_size > LARGEST_REPORT_BYTES:
        return ""
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        return ""
    if not isinstance(content, dict) or "format_version" not in content:
        return ""
    if "kind" in content:
        return str(content["kind"])
    # The survey and the earliest benchmarks do not name their kind.
    if "traces" in content:
        return "survey"
    return "methods" if "runs" in content else ""
