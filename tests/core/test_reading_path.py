"""The way in that `book/contributing.md` describes: one round, and then one new drafter."""

import re
import sys
from pathlib import Path

import pytest

import specbook as sb
from chapters import ROOT
from specbook.kernels.linear import KERNELS

PACKAGE = Path(sb.__file__).parent
PAGE = (ROOT / "book/contributing.md").read_text(encoding="utf-8")
COMPILED = {"kernels/product.py", "kernels/fused.py"}
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


def traced(work):
    """The file and name of each function of ours that `work` enters."""
    entered = set()
    sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)
    return {
        (Path(code.co_filename).relative_to(PACKAGE).as_posix(), code.co_qualname)
        for code in entered
        if PACKAGE in Path(code.co_filename).parents and code.co_name not in COMPREHENSIONS
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("k", [None, 3])
def test_a_greedy_round_stays_short_enough_to_read(kernel, k, tiny_pair):
    target, draft = (sb.load(folder, device="cpu", kernel=kernel) for folder in tiny_pair)
    rounds, records = sb.stream(target, "Hello", sb.ModelDrafter(draft, k), max_new_tokens=60), []
    next(rounds), next(rounds)  # The prefill, and the round in which the draft model has its own.
    functions = traced(lambda: records.extend(next(rounds) for _ in range(8)))
    assert {record.accepted > 0 for record in records} == {False, True}
    files = {file for file, _ in functions}
    assert len(functions) <= 45, sorted(functions)
    assert len(files - COMPILED) <= 10
    assert {file for file in files if f"`{file}`" not in PAGE} == set()


def test_the_pages_examples_run_as_written(capsys):
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    scope = {}
    for example in examples:
        exec(example, scope)
    assert len(examples) == 3
    assert scope["result"].accepted > 0
    assert capsys.readouterr().out.startswith("Exact in all")
