"""Pictures of the inside of a matrix kernel: the bits of its weights, their rounding, its tiles."""

import matplotlib.pyplot as plt
from torch import Tensor

from specbook.teach.figures.style import GREY, INK, PURPLE, WIDTH, BoxRole, arrow, box, canvas, show


def bfloat16_word() -> None:
    """Two bfloat16 weights in one word of 32 bits, and the two float32 numbers that they become."""
    figure, axes = canvas(10, 2.9, inches_high=1.9)

    def word(x: float, y: float, top: str, bottom: str) -> None:
        for place, label in ((x - 0.9, top), (x + 0.9, bottom)):
            role: BoxRole = "unused" if "zeros" in label else "text"
            box(axes, place, y, label, role, width=1.8, size=9)

    word(5, 0.7, "second weight", "first weight")
    axes.text(4.1, 0.25, "top 16 bits", ha="center", fontsize=9)
    axes.text(5.9, 0.25, "bottom 16 bits", ha="center", fontsize=9)
    halves = [("second", 4.1, 2.2, "clear the bottom", 1.2), ("first", 5.9, 7.8, "shift up", 7.8)]
    for which, start, x, step, step_x in halves:
        word(x, 2.1, f"{which} weight", "16 zeros")
        arrow(axes, (start, 1.0), (x - 0.9, 1.8))
        axes.text(step_x, 1.35, step, ha="center", fontsize=9, color=PURPLE)
        axes.text(x, 2.75, f"the {which} weight as a float32", ha="center", fontsize=9)
    show(figure, "A word holds two weights. A mask widens one of them, and a shift the other.")


def rounded_block(weights: Tensor, whole: Tensor, scale: float) -> None:
    """One block's `weights` [32], and the `whole` numbers [32] from -7 to 7 that stand for them."""
    figure, axes = plt.subplots(figsize=(WIDTH, 3.8))
    places = range(len(weights))
    originals = weights.tolist()
    restored = (whole * scale).tolist()
    levels = range(-7, 8)
    for level in levels:
        axes.axhline(level * scale, color=GREY, linestyle="-", linewidth=0.5, alpha=0.6)
    axes.plot(places, originals, "o", color=INK, markersize=4, label="as released", ls="")
    axes.plot(places, restored, "_", color=PURPLE, markersize=10, mew=2, label="in 4 bits", ls="")
    axes.set(xlabel="place in the block", ylabel="weight")
    stored = axes.secondary_yaxis("right")
    stored.set_ticks([level * scale for level in levels], [str(level) for level in levels])
    stored.set_ylabel("the whole number that is stored")
    figure.legend(loc="outside upper center", ncols=2)
    show(figure, f"Each of a block's weights moves to the nearest of 15 levels, {scale:.3f} apart.")


def tiles(*shapes: tuple[int, int]) -> None:
    """For each tile's rows and tokens, what one turn of its loop loads, and the sums that grow."""
    most = max(rows for rows, _ in shapes)
    figure, axes = canvas(10, 0.7 * most + 1.6, inches_high=0.4 * most + 0.9)
    told = []
    for number, (rows, tokens) in enumerate(shapes):
        left = 1.0 + 8.4 * number / len(shapes)
        told.append(f"{rows + tokens} loads for {rows * tokens} sum" + "s" * (rows * tokens > 1))
        axes.text(left - 0.5, 0.3, told[-1], fontweight="bold", fontsize=9.5, va="center")
        for token in range(tokens):
            box(axes, left + 1.1 * (token + 1), 1.0, f"token {token}", "text", width=1, size=9)
        for row in range(rows):
            box(axes, left, 1.7 + 0.7 * row, f"row {row}", "text", width=1, size=9)
            for token in range(tokens):
                box(axes, left + 1.1 * (token + 1), 1.7 + 0.7 * row, "sum", "text", 1, size=9)
                axes.patches[-1].set(facecolor=(PURPLE, 0.2), edgecolor=PURPLE)
    show(figure, f"Each row of weights in a tile meets each token: {', against '.join(told)}.")
