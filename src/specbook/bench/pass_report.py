"""`bench --random-weights`: what passes of the book's two models cost here, with no download.

A pass takes as long whatever its weights are. Acceptance does depend on them, but not on the
machine. So this file, from any GPU, and acceptance from any CPU together predict a speed-up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

import torch

from specbook.api.view import printable
from specbook.bench.recording import Recording
from specbook.bench.tables import table, times
from specbook.core import Model
from specbook.models.load import use_graphs
from specbook.models.placement import Placement, dtype_name
from specbook.models.random_llama import random_llama
from specbook.theory.closed_forms import expected_tokens
from specbook.timing.clock import compare
from specbook.timing.intervals import median_of
from specbook.timing.passes import pass_runner

TARGET, DRAFT = "SmolLM2 1.7B", "SmolLM2 135M"
SIZES, CONTEXT = (1, 2, 3, 4, 5, 6, 8, 16), 128


@dataclass(frozen=True)
class PassRun:
    """The repeated times of one pass over `tokens`. Its `mode` is "eager" or "graphed"."""

    model: str
    dtype: str
    mode: str
    tokens: int
    seconds: list[float]


class PassReport(Recording[PassRun]):
    kind = "passes"

    @staticmethod
    def read_run(**fields: Any) -> PassRun:
        return PassRun(**fields)

    @property
    def setups(self) -> list[tuple[str, str]]:
        """Each precision and mode that both models were timed in."""
        timed = [(run.dtype, run.mode) for run in self.runs if run.tokens == 1]
        return [setup for setup in dict.fromkeys(timed) if timed.count(setup) == 2]

    def curve(self, model: str, dtype: str, mode: str) -> dict[int, list[float]]:
        wanted = model, dtype, mode
        return {r.tokens: r.seconds for r in self.runs if (r.model, r.dtype, r.mode) == wanted}

    def step(self, model: str, dtype: str, mode: str) -> float:
        return median(self.curve(model, dtype, mode)[1])

    def predicted_speedups(self, alpha: float, dtype: str, mode: str) -> dict[int, float]:
        """For each depth, the speed-up over the fastest plain decoding in this precision."""
        plain = min(self.step(TARGET, *setup) for setup in self.setups if setup[0] == dtype)
        guess = self.step(DRAFT, dtype, mode)
        return {
            size - 1: expected_tokens(alpha, size - 1) * plain / ((size - 1) * guess + median(each))
            for size, each in self.curve(TARGET, dtype, mode).items()
        }

    def figures(self) -> dict[str, Any]:
        return {
            " ".join(setup): {
                "target_step_seconds": self.step(TARGET, *setup),
                "draft_step_seconds": self.step(DRAFT, *setup),
                "c": self.step(DRAFT, *setup) / self.step(TARGET, *setup),
            }
            for setup in self.setups
        }

    def as_text(self) -> str:
        if not self.setups:
            raise ValueError("it has no step of both models")
        rows, notes = [], []
        for dtype, mode in self.setups:
            for model in (TARGET, DRAFT):
                curve = self.curve(model, dtype, mode)
                rows.append(
                    [model, dtype, mode, *(f"{1000 * median(s):.1f}" for s in curve.values())]
                )
            c = self.step(DRAFT, dtype, mode) / self.step(TARGET, dtype, mode)
            notes.append(f"- {dtype}, {mode}: c = {c:.2f}")
            if mode == "graphed":
                eager, graphed = (self.curve(DRAFT, dtype, each)[1] for each in ("eager", mode))
                gain = median_of([slow / fast for slow, fast in zip(eager, graphed, strict=True)])
                notes[-1] += f", and the small model's step is {times(*gain)} as fast as eager"
        about = "Random weights, {kernel} kernel, {context} tokens cached, medians of {repeats}"
        header = ["ms for a pass of", "precision", "mode", *map(str, curve)]
        parts = [self.conditions(about.format(**self.settings)), table(header, rows)]
        parts.append("\n".join(notes))
        return printable("\n\n".join(parts)) + "\n"


@torch.inference_mode()
def measure_passes(
    placement: Placement, repeats: int, sizes: Sequence[int] = SIZES
) -> list[PassRun]:
    """Time both models in turn, eagerly and, on CUDA, as graphs."""
    models = {key: model for name in (TARGET, DRAFT) for key, model in _modes_of(name, placement)}
    runners = {key: pass_runner(model, CONTEXT, max(sizes)) for key, model in models.items()}
    works = {(*key, size): partial(run, size) for key, run in runners.items() for size in sizes}
    dtype = dtype_name(placement.dtype)
    return [
        PassRun(name, dtype, mode, size, seconds)
        for (name, mode, size), seconds in compare(works, placement.device, repeats).items()
        # After a failed recording, those passes were not graphed at all.
        if not getattr(models[name, mode].launcher, "failure", None)
    ]


def _modes_of(name: str, placement: Placement) -> Iterator[tuple[tuple[str, str], Model]]:
    eager = random_llama(name, placement)
    use_graphs(eager, False)
    yield (name, "eager"), eager
    if placement.device.type == "cuda":
        graphed = replace(eager)  # The same weights.
        use_graphs(graphed, True)
        yield (name, "graphed"), graphed
