"""What `advise` returns: its findings, with their report and their JSON file."""

import json
import math
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

from specbook.advisor import wording
from specbook.advisor.findings import Confirmation, Findings, Prediction
from specbook.bench.recording import FORMAT_VERSION, named_faults, stored_in
from specbook.files import last_name
from specbook.timing.intervals import Estimate
from specbook.verify.divergence import Divergence


class Advice(Findings):
    """What `advise` returns. In a notebook it shows itself as a report."""

    def shareable(self) -> Self:
        """A copy that calls each model and head by its last name, and so names no other folder."""
        return replace(
            self,
            target=last_name(self.target),
            draft=self.draft and last_name(self.draft),
            head=self.head and last_name(self.head),
        )

    def to_json(self, include_private: bool = False) -> str:
        """The advice's file. It is `shareable` unless `include_private` is true."""
        advice = self if include_private else self.shareable()
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "kind": "advice"}
        content |= {"verdict": advice.verdict, "recommended": advice.recommended._asdict()}
        content |= asdict(advice)
        for entry, prediction in zip(content["predictions"], advice.predictions, strict=True):
            entry["speedup"] = prediction.speedup.value
            entry["speedup_interval"] = prediction.speedup.interval
        content["engines"] = [engine._asdict() for engine in advice.engines]
        # A setting may be one of NumPy's numbers.
        return json.dumps(content, indent=1, default=lambda number: number.item()) + "\n"

    @classmethod
    def read(cls, path: str | Path) -> "Advice":
        """Open a file that `specbook advise --json` wrote, in this release or an earlier one."""
        content = stored_in(path, "advice")
        with named_faults(path, "advice"):
            if content["kind"] != "advice":
                raise ValueError(f"it is a benchmark of {content['kind']}")
            # Release 0.1 stored no verdict with its race. What it recommended then still stands.
            earlier = {"verdict": "off" if content["recommended"]["method"] == "none" else "on"}
            stored = {each.name: content[each.name] for each in fields(cls) if each.name in content}
            stored["pass_seconds"] = {
                model: {int(size): seconds for size, seconds in curve.items()}
                for model, curve in content["pass_seconds"].items()
            }
            stored["predictions"] = [_read_prediction(**each) for each in content["predictions"]]
            stored["confirmation"] = _read_race(**earlier | content["confirmation"])
            stored["other_races"] = [_read_race(**each) for each in content.get("other_races", [])]
            advice = cls(**stored)
            advice.as_text()  # Anything that is missing shows now.
        return advice

    def as_text(self) -> str:
        return wording.as_text(self)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return wording.as_html(self)


def _read_prediction(speedup: float, speedup_interval: Any, **rest: Any) -> Prediction:
    low, high = speedup_interval or (0.0, math.inf)
    return Prediction(speedup=Estimate(speedup, low, high), **rest)


def _read_race(divergences: list[Any], interval: Any = None, **rest: Any) -> Confirmation:
    differences = [Divergence(**each) for each in divergences]
    return Confirmation(divergences=differences, interval=interval and tuple(interval), **rest)
