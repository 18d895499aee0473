"""Pictures of the memory wall."""

from collections.abc import Collection, Mapping

import matplotlib.pyplot as plt
import numpy
from matplotlib.ticker import LogLocator

from specbook.teach.figures.style import GREY, INK, ON_WHITE, PURPLE, WIDTH, box, canvas, show
from specbook.theory import Device


def memory_hierarchy(model_gigabytes: float) -> None:
    """Where numbers wait on their way to the arithmetic. The sizes are orders of magnitude."""
    levels = [  # A name, the width of its box, what it holds, and how fast it delivers.
        ("registers", 1.4, "a few kB", "at once"),
        ("processor's caches", 2.4, "tens of MB", "hundreds of GB a second"),
        ("memory", 3.4, "tens of GB", "tens of GB a second"),
        ("disk", 4.4, "hundreds of GB", "a few GB a second"),
    ]
    figure, axes = canvas(10, 4.9, inches_high=2.6)
    axes.text(4.9, 0.25, "holds", fontweight="bold", fontsize=9)
    axes.text(7.0, 0.25, "delivers", fontweight="bold", fontsize=9)
    for row, (name, width, holds, delivers) in enumerate(levels):
        y = 0.8 + 1.2 * row
        is_home = name == "memory"
        label = f"memory: {model_gigabytes:.1f} GB of weights" if is_home else name
        box(axes, 2.4, y, label, "own" if is_home else "text", width, size=9)
        axes.text(4.9, y, holds, va="center", fontsize=9)
        axes.text(7.0, y, delivers, va="center", fontsize=9)
    trips = [(1.4, "", GREY), (2.6, "in every pass", PURPLE), (3.8, "once, on loading", GREY)]
    for y, when, colour in trips:
        style = {"arrowstyle": "->", "color": colour, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (2.4, y - 0.3), (2.4, y + 0.3), arrowprops=style)
        axes.text(2.55, y, when, va="center", fontsize=9, color=colour)
    show(
        figure,
        "Registers, caches, memory and disk, each larger and slower than the last. The weights fit "
        "only in memory, so they are fetched from there in every pass.",
    )


def fetch_and_compute(passes: Mapping[str, tuple[float, float]]) -> None:
    """For each pass, its seconds of fetching and its seconds of arithmetic, which run together."""
    figure, axes = plt.subplots(figsize=(WIDTH, 1.0 + 0.5 * len(passes)))
    fetching, arithmetic = zip(*passes.values(), strict=True)
    places = numpy.arange(len(passes))
    axes.barh(places - 0.19, fetching, 0.34, color=GREY, alpha=0.6, label="fetching weights")
    axes.barh(places + 0.19, arithmetic, 0.34, color=PURPLE, label="arithmetic")
    for place, times in enumerate(passes.values()):
        axes.plot([max(times)] * 2, [place - 0.42, place + 0.42], "-", color=INK)
        axes.text(max(times), place, f"  done at {max(times):g} s", va="center")
    axes.set_yticks(places, list(passes))
    axes.set(xlabel="seconds", xlim=(0, 1.25 * max(*fetching, *arithmetic)))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2)
    ends = "; ".join(f"{name}, {max(times):g} seconds" for name, times in passes.items())
    show(figure, f"A pass takes the longer of fetching and arithmetic: {ends}.")


def roofline(
    device: Device,
    points: Mapping[str, Mapping[int, tuple[float, float]]],
    labelled: Collection[int] = (1, 4, 16, 64),
) -> None:
    """`device`'s roof, and each kernel's (FLOPs a byte, FLOPs a second) by tokens in the pass."""
    figure, axes = plt.subplots(figsize=(WIDTH, 3.6))
    intensities = [x for kernel in points.values() for x, _ in kernel.values()]
    corners = [min(intensities) / 1.5, device.ridge, 1.5 * max(*intensities, 2 * device.ridge)]
    roof = [min(device.flops, x * device.bandwidth) / 1e9 for x in corners]
    axes.loglog(corners, roof, "-", color=GREY, linewidth=3, label="the roof")
    axes.annotate(
        f"ridge: {device.ridge:.1f}",
        (device.ridge, roof[1]),
        (0, 8),
        textcoords="offset points",
        ha="right",
    )
    styles = [(INK, "o"), (PURPLE, "s")][: len(points)]
    for (name, kernel), (colour, marker) in zip(points.items(), styles, strict=True):
        across = [x for x, _ in kernel.values()]
        up = [y / 1e9 for _, y in kernel.values()]
        axes.plot(across, up, ":", marker=marker, markersize=4, color=colour, label=name)
        others = [each for other, each in points.items() if other != name]
        for tokens, (x, y) in kernel.items():
            is_piled = across.count(x) > 1  # A pile gets one label, or they would collide.
            if tokens in labelled and (tokens == min(kernel) or not is_piled):
                is_higher = all(y > _rate_at(x, other) for other in others)
                axes.annotate(
                    "all sizes" if is_piled else str(tokens),
                    (x, y / 1e9),
                    (0, 7 if is_higher else -14),  # Away from the other kernel's line.
                    textcoords="offset points",
                    ha="center",
                    color=colour,
                    fontsize=9,
                    bbox=ON_WHITE,
                )
    axes.set(xlabel="FLOPs for each byte fetched", ylabel="billions of FLOPs a second")
    axes.set_ylim(axes.get_ylim()[0] / 1.3, 1.3 * axes.get_ylim()[1])
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.legend(loc="lower right", title="labels give the tokens in the pass")
    show(
        figure,
        f"The roofline rises with intensity up to a ridge at {device.ridge:.0f} FLOPs a byte, and "
        f"is then flat. Measured points are shown for: {', '.join(points)}.",
    )


def _rate_at(intensity: float, kernel: Mapping[int, tuple[float, float]]) -> float:
    """The height of a kernel's line. Beyond its ends, that of the nearer end."""
    rates: dict[float, float] = {}
    for x, y in kernel.values():
        rates.setdefault(x, y)  # Of a pile, the first point is the one with the label.
    return float(numpy.interp(intensity, list(rates), list(rates.values())))
