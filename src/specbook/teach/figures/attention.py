"""Diagrams of attention: the cache that it reads, its positions, and its heads."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle, Wedge

from specbook.teach.figures.style import GREY, INK, PURPLE, arrow, box, canvas, show


def cached_attention(words: Sequence[str]) -> None:
    """One layer's attention for the last of `words`, with the others in the cache."""
    figure, axes = canvas(10, 5.3, inches_high=3.1)
    places = [1.0 + 1.35 * index for index in range(len(words) - 1)]
    newest = places[-1] + 1.9
    places.append(newest)
    middle, notes = (places[0] + newest) / 2, newest + 0.8
    box(axes, middle, 0.4, f"query of “{words[-1]}”", "own", width=2.2, size=9)
    for x, word in zip(places, words, strict=True):
        for y, part in [(2.0, "key"), (3.3, "value")]:
            box(axes, x, y, part, "own" if x == newest else "text", width=1.0, size=9)
        axes.text(x, 2.65, word, ha="center", va="center", fontweight="bold")
        arrow(axes, (middle + 0.25 * (x - middle), 0.72), (x, 1.68))
        arrow(axes, (x, 3.62), (middle + 0.25 * (x - middle), 4.58))
    box(axes, middle, 4.9, f"what “{words[-1]}” receives", "own", width=2.2, size=9)
    corner, width = (places[0] - 0.75, 1.5), places[-2] - places[0] + 1.5
    axes.add_patch(Rectangle(corner, width, 2.3, fill=False, edgecolor=PURPLE, linestyle="--"))
    axes.text(corner[0], 1.38, "in the cache", color=PURPLE, fontsize=9)
    steps = {
        1.0: "1. Score the one query\n    against every key",
        2.65: "This pass computes only\nthe blue boxes. It stores the\nnew key and value too.",
        4.3: "2. Mix the values, by the\n    softmax of those scores",
    }
    for y, step in steps.items():
        axes.text(notes, y, step, va="center", fontsize=9)
    show(figure, f"The query of '{words[-1]}' reads the cached keys and values of earlier tokens.")


def rope_clocks(rates: Sequence[float], positions: int) -> None:
    """A dial for each pair of numbers at each position. `rates` are in radians a position."""
    height = len(rates) + 0.5
    figure, axes = canvas(positions + 1.9, height, inches_high=0.72 * height)
    axes.set_aspect("equal")
    axes.text(0, 0.3, "position", fontweight="bold", fontsize=9)
    for row, rate in enumerate(rates):
        label = f"a pair that turns\n{math.degrees(rate):.0f}° a token"
        axes.text(0, row + 1, label, va="center", fontsize=9)
        for position in range(positions):
            axes.add_patch(Circle((position + 2.3, row + 1), 0.4, fill=False, edgecolor=GREY))
            _hand(axes, position + 2.3, row + 1, 0.4, rate * position, PURPLE)
    for position in range(positions):
        axes.text(position + 2.3, 0.3, str(position), ha="center", fontweight="bold", fontsize=9)
    show(figure, f"{len(rates)} rows of dials, whose hands turn at different rates with position.")


def rope_angles(rate: float, cases: Sequence[tuple[int, int]]) -> None:
    """One pair of a query and of a key that start alike, at each case's two positions."""
    figure, axes = canvas(3.4 * len(cases), 3.4, inches_high=2.3)
    axes.set_aspect("equal")
    for index, (query_at, key_at) in enumerate(cases):
        x, y = 1.7 + 3.4 * index, 1.75
        axes.text(x, 0.15, f"query at {query_at}, key at {key_at}", ha="center", fontsize=9)
        axes.add_patch(Circle((x, y), 0.95, fill=False, edgecolor=GREY))
        ends = [-math.degrees(rate * position) for position in (query_at, key_at)]  # y runs down.
        axes.add_patch(Wedge((x, y), 0.55, *ends, color=PURPLE, alpha=0.2, linewidth=0))
        for name, position, colour in [("q", query_at, PURPLE), ("k", key_at, INK)]:
            angle = rate * position
            _hand(axes, x, y, 0.95, angle, colour)
            tip = x + 1.15 * math.cos(angle), y - 1.15 * math.sin(angle)
            axes.text(*tip, name, ha="center", va="center", color=colour)
        axes.text(x, 3.3, f"{ends[1] - ends[0]:.0f}° apart", ha="center", fontweight="bold")
    show(figure, "The angle between a query and a key depends only on how far apart they stand.")


def _hand(axes: Axes, x: float, y: float, length: float, angle: float, colour: str) -> None:
    tip = x + length * math.cos(angle), y - length * math.sin(angle)
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 1.5}
    axes.annotate("", tip, (x, y), arrowprops=style)


def grouped_queries(heads: int, kv_heads: int) -> None:
    """Which key-value head each query head reads."""
    figure, axes = canvas(heads + 2.1, 2.5, inches_high=1.5)
    axes.text(0, 0.4, "query heads", va="center", fontsize=9)
    axes.text(0, 2.0, "key-value heads\n(what is cached)", va="center", fontsize=9)
    group = heads // kv_heads
    for shared in range(kv_heads):
        centre = 2.5 + group * shared + (group - 1) / 2
        box(axes, centre, 2.0, f"keys, values {shared}", "text", width=0.75 * group, size=9)
        for head in range(group * shared, group * (shared + 1)):
            box(axes, 2.5 + head, 0.4, str(head), "text", width=0.8, size=9)
            arrow(axes, (2.5 + head, 0.72), (centre + 0.4 * (2.5 + head - centre), 1.68))
    show(figure, f"{heads} query heads share {kv_heads} key-value heads, in groups of {group}.")
