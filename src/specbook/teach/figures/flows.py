"""Diagrams of boxes and arrows: ways to draft from the target, a shortlist, and a server's step."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from matplotlib.axes import Axes

from specbook.teach.figures.style import GREY, PURPLE, BoxRole, arrow, box, canvas, show

GAP = 0.35
"""The length of the arrow between two boxes."""


def _chain(axes: Axes, x: float, y: float, steps: Sequence[tuple[str, float, BoxRole]]) -> None:
    """From `x` rightwards, a box for each label, width and role, with arrows between them."""
    for number, (label, width, role) in enumerate(steps):
        if number:
            arrow(axes, (x - GAP, y), (x, y))
        box(axes, x + width / 2, y, label, role, width, size=9)
        x += width + GAP


def _route(axes: Axes, *points: tuple[float, float]) -> None:
    """An arrow from the first of `points` to the last, which turns at the others."""
    across, down = zip(*points[:-1], strict=True)
    axes.plot(across, down, "-", color=GREY, linewidth=1)
    arrow(axes, points[-2], points[-1])


def early_exit(layers: int, exit_after: int) -> None:
    """The target's road through all its `layers`, and the draft's short cut."""
    figure, axes = canvas(10, 2.4, inches_high=1.5)
    first, rest = f"layers 1 to {exit_after}", f"layers {exit_after + 1} to {layers}"
    ending: list[tuple[str, float, BoxRole]] = [("norm, LM head", 1.7, "text")]
    start: list[tuple[str, float, BoxRole]] = [("embed", 0.9, "text"), (first, 1.9, "text")]
    _chain(axes, 0.1, 0.5, [*start, (rest, 1.9, "text"), *ending, ("target's token", 1.7, "own")])
    _chain(axes, 5.85, 1.8, [*ending, ("a guess", 1.7, "draft")])
    _route(axes, (3.4, 0.5), (3.4, 1.8), (5.85, 1.8))
    axes.text(4.6, 1.62, "the early exit", ha="center", fontsize=9, color=PURPLE)
    show(figure, f"A draft leaves after layer {exit_after} of {layers}, and goes to the LM head.")


def head_inside() -> None:
    """One step of an MTP module. Purple parts are trained, and grey ones are the target's."""
    figure, axes = canvas(10, 4.0, inches_high=2.55)
    _chain(axes, 0.1, 1.2, [('token "on"', 1.35, "own"), ("embed", 0.9, "text")])
    box(axes, 1.4, 2.4, 'state at "sat"', "own", 2.6, size=9)
    arrow(axes, (2.7, 1.2), (3.2, 1.7))
    arrow(axes, (2.7, 2.4), (3.2, 1.9))
    steps: list[tuple[str, float, BoxRole]] = [("join", 0.7, "stressed")]
    steps += [("layer", 0.8, "stressed"), ('state at "on"', 1.5, "draft")]
    steps += [("LM head", 1.1, "text"), ('"the"', 0.9, "draft")]
    _chain(axes, 3.2, 1.8, steps)
    _route(axes, (6.15, 2.1), (6.15, 3.2), (1.4, 3.2), (1.4, 2.7))
    axes.text(3.8, 3.08, "the state for the next guess", ha="center", fontsize=9)
    _route(axes, (9.15, 1.5), (9.15, 0.4), (0.8, 0.4), (0.8, 0.9))
    axes.text(5, 0.28, "the token for the next guess", ha="center", fontsize=9)
    axes.text(0.1, 3.8, "Purple: the head's own weights. Grey: borrowed from the target.", size=9)
    show(figure, "A token and a state are joined, and one layer guesses the next state from them.")


def eagle3_inside(taps: Sequence[int], layers: int) -> None:
    """The target's `layers` with three `taps`, and one step of the head that reads them."""
    figure, axes = canvas(10, 5.2, inches_high=3.3)
    edges = pairwise([0, *taps, layers])
    _chain(axes, 0.1, 0.4, [(f"layers {a} to {b - 1}", 1.65, "text") for a, b in edges])
    _chain(axes, 8.1, 0.4, [('token "on"', 1.5, "own")])
    arrow(axes, (7.75, 0.4), (8.1, 0.4))
    for x in (1.92, 3.92, 5.92):
        axes.plot([x, x], [0.4, 1.15], "-", color=PURPLE, linewidth=1)
    axes.plot([5.92, 0.55], [1.15, 1.15], "-", color=PURPLE, linewidth=1)
    axes.text(6.05, 1.15, 'three taps, at "sat"', va="center", fontsize=9, color=PURPLE)
    arrow(axes, (0.55, 1.15), (0.55, 2.8))
    steps: list[tuple[str, float, BoxRole]] = [("fuse", 0.9, "stressed"), ("state", 0.8, "draft")]
    steps += [("+ attention", 1.4, "stressed"), ("+ MLP", 0.9, "stressed")]
    steps += [("new state", 1.2, "draft"), ("LM head", 1.2, "text"), ('"the"', 0.9, "draft")]
    _chain(axes, 0.1, 3.1, steps)
    axes.plot([0, 10], [1.5, 1.5], ":", color=GREY, linewidth=1)
    axes.text(10, 1.35, "the target", ha="right", fontsize=9, fontweight="bold")
    axes.text(10, 1.85, "the head", ha="right", fontsize=9, fontweight="bold")
    box(axes, 5.0, 2.0, "embed", "text", size=9)
    axes.plot([8.85, 8.85, 5.45], [0.7, 2.0, 2.0], "-", color=GREY, linewidth=1)
    _route(axes, (4.55, 2.0), (3.2, 2.0), (3.2, 2.8))
    _route(axes, (6.1, 3.4), (6.1, 4.2), (1.75, 4.2), (1.75, 3.4))
    axes.text(3.9, 4.08, "for the next guess, with no fusing", ha="center", fontsize=9)
    _route(axes, (9.15, 2.8), (9.15, 2.6), (5.0, 2.6), (5.0, 2.3))
    axes.text(7.0, 2.5, "the next step's token", ha="center", fontsize=9)
    axes.text(0.1, 4.9, "Purple boxes: the head's own weights. Grey: from the target.", size=9)
    show(
        figure,
        "Three states from inside the target are fused into one. Attention reads it beside the "
        "next token's embedding. The result gives a guess, and is the next step's state.",
    )


def engine_step(steps: Mapping[str, Sequence[str]]) -> None:
    """For each engine, the order in which it takes the four steps of a round."""
    figure, axes = canvas(10, 1.1 * len(steps), inches_high=0.65 * len(steps))
    for line, (engine, order) in enumerate(steps.items()):
        y = 1.1 * line + 0.55
        axes.text(1.3, y, engine, ha="right", va="center", fontsize=9.5)
        boxes: list[tuple[str, float, BoxRole]]
        boxes = [(step, 1.8, "draft" if "draft" in step else "text") for step in order]
        _chain(axes, 1.5, y, boxes)
    show(figure, " ".join(f"{name}: {', then '.join(order)}." for name, order in steps.items()))


def shortlist() -> None:
    """What a reader may have, and the method that it puts on their list."""
    questions = {
        "Was the target released with an MTP head?": "MTP head",
        "Has anyone trained a head for it?": "EAGLE-3 or block head",
        "Has its family a model a tenth of its size?": "draft model",
        "Is it in 16 bits, with memory to spare?": "its 4-bit copy",
        "Do the requests repeat one another?": "suffix decoding",
        "Whatever else you have": "lookup",
    }
    figure, axes = canvas(10, 0.95 * len(questions), inches_high=3.0)
    for line, (question, method) in enumerate(questions.items()):
        y = 0.95 * line + 0.45
        _chain(axes, 0.4, y, [(question, 5.4, "text")])
        _chain(axes, 6.8, y, [(method, 2.8, "draft")])
        arrow(axes, (5.8, y), (6.8, y))
        if question.endswith("?"):
            axes.text(6.3, y - 0.1, "yes", ha="center", fontsize=9)
            arrow(axes, (3.1, y + 0.3), (3.1, y + 0.65))
    show(figure, " ".join(f"{question}: {method}." for question, method in questions.items()))
