"""Drafting with an EAGLE-3 head. It steps as the MTP head does, from the target's taps."""

from pathlib import Path

from torch import Tensor

from specbook.core import Call, Model, Output, Row
from specbook.drafters.mtp import SteppingDrafter
from specbook.heads.eagle3 import Eagle3Head
from specbook.heads.published import is_published, read_published


class Eagle3Drafter(SteppingDrafter[Eagle3Head]):
    """Its settings are `MTPDrafter`'s. `load` also takes a published head's folder or Hub id."""

    head_class = Eagle3Head

    @classmethod
    def read_head(cls, target: Model, path: str | Path) -> Eagle3Head:
        if is_published(path):
            return read_published(path, target)
        return super().read_head(target, path)

    def check(self, target: Model) -> None:
        super().check(target)
        target.check_taps(self.head.taps)

    def before_prefill(self, call: Call) -> None:
        call.ask_for_taps(self.head.taps)

    def start(self, row: Row, prompt_pass: Output) -> None:
        row.call.ask_for_taps(self.head.taps)
        if not row.taps:  # A drafter around this one did not pass on `before_prefill`.
            again = row.call.target.forward(row.tokens[:-1], scored=1, taps=self.head.taps)
            assert again.taps is not None
            row.taps.extend(again.taps)
        super().start(row, prompt_pass)

    def target_states(self, row: Row) -> list[Tensor]:
        return row.taps
