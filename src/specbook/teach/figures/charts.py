"""Plain charts of predictions and estimates."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from textwrap import fill

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from specbook.teach.figures.style import (
    GREY,
    INK,
    KEPT,
    LINES,
    NAMED_LINES,
    ON_WHITE,
    PURPLE,
    TARGET,
    WIDTH,
    show,
)
from specbook.timing.intervals import Estimate

FEW_POINTS = 8
"""A curve with no more points than this has each one marked."""


def lines(
    curves: Mapping[str, Mapping[float, float]],
    xlabel: str,
    ylabel: str,
    *,
    log: bool = False,
    log_x: bool = False,
    level: float | None = None,
    measured: Mapping[float, Estimate] | None = None,
) -> None:
    """Up to three `curves` from x to y, and any `level` or `measured` points."""
    figure, axes = plt.subplots(figsize=(WIDTH, 3.2))
    places = sorted({x for curve in curves.values() for x in curve})
    marker = "o" if len(places) <= FEW_POINTS else ""
    for (name, curve), usual in zip(curves.items(), cycle(LINES)):
        colour, dashes = NAMED_LINES.get(name, usual)
        x, y = list(curve), list(curve.values())
        axes.plot(x, y, color=colour, linestyle=dashes, marker=marker, markersize=3, label=name)
    if measured:
        values, errors = _error_bars(measured.values())
        axes.errorbar(
            list(measured), values, errors, fmt="o", ls="", color=TARGET, label="measured"
        )
    if level is not None:
        axes.axhline(level, color=GREY, linestyle=":", linewidth=1)
    if log:
        axes.set(xscale="log", yscale="log")
        low, high = axes.get_ylim()
        if high < 100 * low:  # Powers of ten alone might leave a single label.
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axes.set_ylim(0, 1.04 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(integer=all(x == int(x) for x in places)))
    if log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    if marker:
        axes.set_xticks(places, [f"{x:g}" for x in places])
    axes.set(xlabel=xlabel, ylabel=fill(ylabel, 34))  # A longer line would run off the chart.
    axes.legend()
    show(figure, f"A chart of {ylabel} against {xlabel}, for: {'; '.join(curves)}.")


def rates(
    recorded: Mapping[str, Estimate],
    xlabel: str,
    live: Mapping[str, float] | None = None,
    source: str = "recorded",
) -> None:
    """Shares from `source` with their 95% intervals, and any `live` run's beside them."""
    figure, axes = plt.subplots(figsize=(WIDTH, 1.1 + 0.32 * len(recorded)))
    values, errors = _error_bars(recorded.values())
    style = {"fmt": "o", "linestyle": "", "color": INK, "label": f"{source}, with 95% interval"}
    axes.errorbar(values, range(len(values)), xerr=errors, **style)  # type: ignore[arg-type]
    for place, estimate in enumerate(recorded.values()):
        axes.text(1.02, place, f"{estimate.value:.0%}", va="center")
    if live:
        places = [list(recorded).index(name) + 0.25 for name in live]
        axes.scatter(list(live.values()), places, marker="^", color=PURPLE, label="this run")
    axes.set_yticks(range(len(recorded)), list(recorded))
    axes.set(xlabel=xlabel, xlim=(0, 1.01), ylim=(len(recorded) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3, linestyle="-")
    figure.legend(loc="outside upper center", ncols=2)
    figures = "; ".join(f"{name} {estimate.value:.0%}" for name, estimate in recorded.items())
    show(figure, f"The {source} {xlabel}, with intervals: {figures}.")


def survival(chances: list[float]) -> None:
    """A round's expected tokens: the target's own, which is certain, and each guess's chance."""
    figure, axes = plt.subplots(figsize=(WIDTH, 2.4))
    labels = ["target's own", *(f"guess {number + 1}" for number in range(len(chances)))]
    bars = axes.bar(labels, [1, *chances], color=[TARGET] + [KEPT] * len(chances))
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set(ylabel="chance of joining the text", ylim=(0, 1.15))
    axes.set_title(f"The bars add up to {1 + sum(chances):.2f} tokens a round")
    show(
        figure,
        f"Each guess is less likely to be kept than the last: {1 + sum(chances):.2f} in all.",
    )


def _error_bars(estimates: Iterable[Estimate]) -> tuple[list[float], list[list[float]]]:
    rows = [(value, max(value - low, 0), max(high - value, 0)) for value, low, high in estimates]
    values, below, above = map(list, zip(*rows, strict=True))
    return values, [below, above]


def bars(
    series: Mapping[str, Mapping[str, float]], xlabel: str, *, level: float | None = None
) -> None:
    """A group of bars for each key of the first of `series`, and a line at `level`."""
    groups = list(next(iter(series.values())))
    figure, axes = plt.subplots(figsize=(WIDTH, 1.2 + 0.26 * len(groups) * len(series)))
    thickness = 0.8 / len(series)
    styles = cycle([(GREY, ""), (PURPLE, "//"), (INK, "..")])
    for index, (name, values) in enumerate(series.items()):
        colour, hatch = (TARGET, "") if name == "the target" else next(styles)
        present = [group for group in groups if group in values]
        places = [groups.index(group) - 0.4 + (index + 0.5) * thickness for group in present]
        lengths = [values[group] for group in present]
        drawn = axes.barh(
            places, lengths, thickness, color=colour, hatch=hatch, edgecolor="white", label=name
        )
        axes.bar_label(drawn, fmt="%.2f", padding=3, fontsize=9, bbox=ON_WHITE)
    if level is not None:
        axes.axvline(level, color=INK, linewidth=1, linestyle=":")
    axes.set_yticks(range(len(groups)), groups)
    axes.set_xlabel(xlabel)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    if len(series) > 1:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    told = (f"{name}, {key}: {v:.2f}" for name, row in series.items() for key, v in row.items())
    show(figure, f"Bars of {xlabel}. {'; '.join(told)}.")
