"""Check this machine's fast paths against the slow ones, with no download."""

import argparse

from specbook.cli.pair import add_placement_arguments
from specbook.models.placement import dtype_name, place
from specbook.timing import machine
from specbook.verify.selfcheck import run_checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_placement_arguments(parser.add_argument_group("what to check"))


def run(options: argparse.Namespace) -> int:
    """Exits with 1 if a check fails."""
    placement = place(0, options.device, options.dtype, options.kernel)
    for facts in (machine.versions(), machine.hardware(placement.device)):
        print(", ".join(f"{name} {fact}" for name, fact in facts.items() if fact))
    print(
        f"Checking {placement.device}, {dtype_name(placement.dtype)}, {placement.kernel} kernel\n"
    )
    passed = []
    for finding in run_checks(placement):
        passed.append(finding.passed)
        print(
            f"{'ok  ' if finding.passed else 'FAIL'} {finding.check}: {finding.detail}", flush=True
        )
    ending = "" if all(passed) else " Please paste all of this into a bug report."
    print(f"\n{sum(passed)} of {len(passed)} checks passed.{ending}")
    return int(not all(passed))
