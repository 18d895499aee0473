"""Telling a reader which cell to go back to, when one that they need has not run to its end."""

import sys
from symtable import symtable
from typing import Any

RUN_ABOVE = "Run ▸ Run All Above Selected Cell"


def names_made_by(source: str) -> set[str]:
    """The global names that a cell assigns, defines or imports."""
    symbols = symtable(source, "<cell>", "exec").get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def names_read_by(source: str) -> set[str]:
    """The global names that a cell reads, inside its functions too."""
    names = set()
    scopes = [symtable(source, "<cell>", "exec")]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        for symbol in scope.get_symbols():
            if symbol.is_global() and symbol.is_referenced():
                names.add(symbol.get_name())
    return names


class Guide:
    """Listens to IPython. It only prints, and changes nothing that a cell does."""

    def __init__(self) -> None:
        self.interrupted: dict[str, set[str]] = {}  # The source of each, and the names it makes.

    def post_run_cell(self, result: Any) -> None:
        source = result.info.raw_cell
        error = result.error_in_exec
        try:
            made = names_made_by(source)
        except SyntaxError:  # It is broken, or uses one of IPython's own commands.
            return
        if isinstance(error, KeyboardInterrupt):
            self.interrupted[source] = made
            return
        if error is None:
            self._forget_cells_that_make(made)
        missing = error.name if isinstance(error, NameError) else None
        self._advise(names_read_by(source) - made, missing)

    def _forget_cells_that_make(self, made: set[str]) -> None:
        """A cell may be edited before it is run again, so it is known by its names."""
        for cell, names in list(self.interrupted.items()):
            if names <= made:
                del self.interrupted[cell]

    def _advise(self, needed: set[str], missing: str | None) -> None:
        notes = []
        for cell, names in self.interrupted.items():
            if names & needed or missing in names:
                first_line = cell.strip().splitlines()[0]
                note = "This cell needs one that was interrupted. Go back and run:"
                notes.append(f"{note}\n    {first_line}")
        if missing and not notes:
            notes.append(f"If `{missing}` comes from an earlier cell, choose {RUN_ABOVE}.")
        for note in notes:
            print(note, file=sys.stderr)


_guide = Guide()


def guide_the_reader(shell: Any) -> None:
    shell.events.register("post_run_cell", _guide.post_run_cell)  # Twice does no harm.
