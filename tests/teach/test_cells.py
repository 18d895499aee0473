"""A reader who skips a cell, or interrupts one, is told where to go back to."""

import pytest
from IPython.core.interactiveshell import InteractiveShell

from specbook.teach.cells import Guide

LONG_CELL = "runs = {}\nfor task in ('a', 'b'):\n    runs[task] = work(task)"


@pytest.fixture
def run(capsys, tmp_path):
    """Runs a cell in IPython, and returns the note that it got."""
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    shell.events.register("post_run_cell", Guide().post_run_cell)

    def run_cell(source):
        shell.run_cell(source)
        return capsys.readouterr().err

    run_cell("def work(task):\n    if task == stop_at:\n        raise KeyboardInterrupt")
    return run_cell


@pytest.mark.parametrize("later", ["runs['b']", "len(runs)", "def f():\n    return runs"])
def test_a_cell_that_uses_a_half_made_result_names_the_interrupted_one(run, later):
    run("stop_at = 'b'")
    assert run(LONG_CELL) == ""
    assert "interrupted. Go back and run:\n    runs = {}" in run(later)
    assert run("for task in 'xy':\n    print(task)") == ""

    run("stop_at = None")
    run(LONG_CELL + "  # Edited.")
    assert run(later) == ""


def test_a_missing_name_is_traced_through_a_function(run):
    run("stop_at = 'a'\ndef report():\n    return total")
    run("total = work('a')")
    assert "total = work('a')" in run("report()")


def test_a_skipped_cell_and_a_broken_one(run):
    assert "Run All Above" in run("print(target)")
    assert run("1 / 0") == run("def (") == run("%who") == ""


def test_a_functions_own_names_do_not_tie_it_to_an_interrupted_cell(run):
    run("stop_at = 'b'")
    run(LONG_CELL)
    assert run("def count(runs):\n    return len(runs)") == ""
    assert "interrupted" in run("count(runs)")
