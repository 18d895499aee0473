"""The look of every figure, and the marks that several of them share.

Four colours have fixed meanings: the draft model and its unjudged guesses, kept guesses, rejected
guesses, and the target. Whatever is none of these is grey, or purple if it must stand out.
"""

import io
import warnings
from typing import Literal

import matplotlib.pyplot as plt
from cycler import cycler
from IPython.display import Image, display
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import LogFormatter, NullFormatter

from specbook.api.view import COLOURS, Role, printable

INK, GREY, PURPLE = "#222222", "#8A8A8A", "#882255"
DRAFT, KEPT, REJECTED, TARGET = (COLOURS[role] for role in ("draft", "kept", "rejected", "own"))
WIDTH = 7.0
"""Inches: a figure this wide fills the text column."""
SCREEN_DPI = 100

LINES = [(INK, "-"), (PURPLE, "--"), (GREY, "-.")]
"""The colour and dashes of a chart's first, second and third line."""
NAMED_LINES = {
    **dict(zip(("MTP", "block", "Medusa"), LINES, strict=True)),
    **{"depth 1": (INK, "-"), "depth 3": (GREY, "--"), "depth 7": (INK, ":")},
}
"""Lines that several charts share, and that look the same in each."""
ON_WHITE = {"facecolor": "white", "edgecolor": "none", "pad": 1}
"""The box behind a label that a line may cross."""

BoxRole = Role | Literal["text", "unused", "stressed"]
BOX_COLOURS = COLOURS | {"text": GREY, "unused": GREY, "stressed": PURPLE}


def use_style() -> None:
    colours, dashes = zip(*LINES, strict=True)
    plt.rcParams.update(
        {
            "figure.figsize": (WIDTH, 3.0),
            "figure.constrained_layout.use": True,
            "font.size": 10,
            "axes.titlesize": 10,
            "axes.titleweight": "bold",
            "axes.titlelocation": "left",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": cycler(color=colours, linestyle=dashes),
            "legend.frameon": False,
            "text.parse_math": False,  # A model's "$" is only a dollar sign.
        }
    )


def as_png(figure: Figure, scale: int = 2) -> bytes:
    """Draw `figure`, with `scale` pixels for each pixel of the page, and close it."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # A log scale's own labels are mathtext, which is off so that a token may hold a $.
        if isinstance(axis.get_major_formatter(), LogFormatter):
            axis.set_major_formatter("{x:g}")
        if axis.get_scale() == "log":
            axis.set_minor_formatter(NullFormatter())
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(png, format="png", dpi=scale * SCREEN_DPI, facecolor="white")
    plt.close(figure)
    return png.getvalue()


def show(figure: Figure, alt: str) -> None:
    """Show `figure`, with `alt` to describe it to a reader who cannot see it."""
    width = round(figure.get_figwidth() * SCREEN_DPI)
    # Colab's IPython 7 has no `alt` argument. This stores the same thing.
    display(Image(as_png(figure), width=width, metadata={"alt": printable(alt)}))


def canvas(width: float, height: float, inches_high: float) -> tuple[Figure, Axes]:
    """A blank figure for a diagram, `width` by `height` units, with y running downwards."""
    figure, axes = plt.subplots(figsize=(WIDTH, inches_high))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.axis("off")
    return figure, axes


def box(
    axes: Axes, x: float, y: float, label: str, role: BoxRole, width: float = 0.9, size: float = 10
) -> None:
    """A labelled box centred on (x, y), drawn as its `role` always is."""
    colour = BOX_COLOURS[role]
    patch = FancyBboxPatch(
        (x - width / 2, y - 0.3),
        width,
        0.6,
        boxstyle="round,pad=0,rounding_size=0.06",
        facecolor=to_rgba(colour, {"unused": 0, "stressed": 0.2}.get(role, 0.22)),
        edgecolor=colour,
        linestyle={"draft": "--", "unused": ":"}.get(role, "-"),
        linewidth=2 if role in ("own", "stressed") else 1,
    )
    axes.add_patch(patch)
    ink = GREY if role == "unused" else INK
    axes.text(x, y, label, ha="center", va="center", color=ink, fontsize=size)
    if role == "rejected":
        axes.plot([x - width * 0.42, x + width * 0.42], [y, y], "-", color=REJECTED, linewidth=1)


def arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    style = {"arrowstyle": "->", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=style)
