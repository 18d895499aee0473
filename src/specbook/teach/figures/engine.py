"""The engine that the chapters build, seen from above."""

from functools import partial
from typing import NamedTuple

from specbook.teach.figures.style import GREY, PURPLE, BoxRole, arrow, box, canvas, show


class Part(NamedTuple):
    """A box of the map. Row 0 is the round, and each step stands above what it uses."""

    label: str
    chapter: int
    column: float
    row: int


ROUND = [
    Part("one loop, greedy or sampled", 5, 1.5, -1),
    Part("draft", 4, 0, 0),
    Part("verify", 4, 1, 0),
    Part("accept", 4, 2, 0),
    Part("roll back", 4, 3, 0),
]
FIRST_HALF = [
    Part("draft model", 5, 0, 1),
    Part("when to stop", 6, 0, 2),
    Part("lookup", 7, 0, 3),
    Part("forward pass", 2, 1, 1),
    Part("what a pass costs", 3, 1, 2),
    Part("sampling", 1, 2, 1),
    Part("rejection sampling", 5, 2, 2),
    Part("KV cache", 2, 3, 1),
]
SECOND_HALF = [
    Part("model or lookup", 7, 0, 1),
    Part("forward pass", 2, 1, 1),
    Part("rejection sampling", 5, 2, 1),
    Part("KV cache", 2, 3, 1),
    Part("growing a tree", 8, 0, 2),
    Part("tree mask", 8, 1, 2),
    Part("walk", 8, 2, 2),
    Part("compaction", 8, 3, 2),
    Part("Jacobi iteration", 9, 0, 3),
    Part("MTP head", 10, 0, 4),
    Part("block head", 11, 0, 5),
]
"""From chapter 8 on, the first half's parts are folded into one row."""
MEASURING = [Part("timer", 12, 1, 4), Part("depth by load", 13, 2, 4), Part("simulation", 14, 3, 4)]
LAST_PART = [
    Part("EAGLE-3 head", 17, 0, 6),
    Part("translation", 18, 0, 7),
    Part("matrix kernel", 15, 1, 3),
    Part("rounded weights", 16, 1, 4),
    Part("experts", 18, 1, 5),
    Part("recurrent state", 18, 3, 3),
    *(part._replace(row=7) for part in MEASURING),
]
REBUILT_IN = 19
REBUILT = {"rejection sampling", "KV cache", "tree mask", "walk", "compaction"}
"""What the reader writes again in that chapter, beside the round itself."""
ROWS = {-1: 0.4, 0: 1.35, 1: 2.4, 2: 3.15, 3: 3.9, 4: 4.65, 5: 5.4, 6: 6.15, 7: 6.9}


def engine_map(chapter: int) -> None:
    """The parts that are built, those that `chapter` builds, and those still to come."""
    if chapter < 8:
        parts = ROUND + FIRST_HALF
    elif chapter < 15:
        parts = ROUND + SECOND_HALF + MEASURING
    else:
        parts = ROUND + SECOND_HALF + LAST_PART
    built_now = [part.label for part in parts if part.chapter == chapter]
    if chapter == REBUILT_IN:
        built_now = [part.label for part in parts if part in ROUND or part.label in REBUILT]
    bottom = ROWS[max(each.row for each in parts)]
    height = bottom + (0.4 if chapter < 15 else 0.9)  # The last map has no free corner for its key.
    figure, axes = canvas(10, height, inches_high=0.465 * height)

    for label, built_in, column, row in parts:
        role: BoxRole = "unused" if built_in > chapter else "text"
        if label in built_now:
            role = "stressed"
        width = 2.05 + 2 * (row < 0)
        box(axes, 1.25 + 2.5 * column, ROWS[row], f"{label} ({built_in})", role, width, size=8.5)
    line = partial(axes.plot, color=GREY, linewidth=1, linestyle="-")
    for x in (1.25, 3.75, 6.25, 8.75):
        line([x, x], [1.65, 2.1])
        if x < 8:
            arrow(axes, (x + 1.03, 1.35), (x + 1.47, 1.35))
    line([8.75, 8.75, 7.03], [1.05, 0.4, 0.4])
    line([2.97, 1.25], [0.4, 0.4])
    arrow(axes, (1.25, 0.4), (1.25, 1.05))
    if chapter >= 8:
        timer = next(part for part in parts if part.label == "timer")
        axes.text(2.73, ROWS[timer.row] - 0.55, "To measure and decide:", va="center", fontsize=8.5)
    key = "The numbers are chapters."
    if chapter == REBUILT_IN:
        key += " Purple: you write it again here."
    elif chapter > 0:
        key += " Purple: this one."
    if chapter > 0 and any(part.chapter > chapter for part in parts):
        key += " Dotted: to come."
    axes.text(9.8, height - 0.3, key, ha="right", va="center", fontsize=8.5)

    now = ", ".join(built_now) or "nothing yet"
    show(figure, f"A map of the engine: draft, verify, accept, roll back. This chapter adds {now}.")


def writing_loop() -> None:
    """The steps from a text to its next token, and back."""
    figure, axes = canvas(10, 2.3, inches_high=1.35)
    steps = {"text": "ids", "model": "logits", "settings": "probabilities", "draw": "one token"}
    for place, (step, result) in enumerate(steps.items()):
        x = 0.7 + 2.5 * place
        box(axes, x, 0.6, step, "text", width=1.1)
        axes.text(x + 1.2, 0.4, result, ha="center", fontsize=9, color=PURPLE)
        if place < 3:
            arrow(axes, (x + 0.55, 0.6), (x + 1.95, 0.6))
    axes.plot([8.75, 9.9, 9.9, 0.7], [0.6, 0.6, 1.7, 1.7], "-", color=GREY, linewidth=1)
    arrow(axes, (0.7, 1.7), (0.7, 0.9))
    axes.text(5, 1.55, "add it to the text, and go round again", ha="center", fontsize=9)
    show(figure, "The model turns text into logits, settings make probabilities, a token is drawn.")
