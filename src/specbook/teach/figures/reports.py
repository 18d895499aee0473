"""Charts of whole benchmarks: every method for one user, and every depth under load."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt

from specbook.bench.load_report import DYNAMIC, PLAIN, USELESS, LoadReport
from specbook.bench.report import NAMES, Report
from specbook.teach.figures.style import (
    GREY,
    INK,
    NAMED_LINES,
    ON_WHITE,
    PURPLE,
    TARGET,
    WIDTH,
    show,
)


def methods(report: Report, names: Mapping[str, str] | None = None) -> None:
    """Each method's speed-up in `report`, with its 95% interval. `names` relabels methods."""
    ranked = sorted(report.methods[1:], key=report.speedup, reverse=True)
    labels = [(NAMES | dict(names or {})).get(method, method) for method in ranked]
    figure, axes = plt.subplots(figsize=(WIDTH, 1.1 + 0.27 * len(ranked)))
    for place, method in enumerate(ranked):
        speedup = report.speedup(method)
        low, high = report.interval(method) or (speedup, speedup)
        axes.plot([low, high], [place, place], "-", color=GREY)
        axes.plot(speedup, place, "o", color=INK)
        axes.annotate(
            f"{speedup:.2f}×",
            (high, place),
            (5, 0),
            textcoords="offset points",
            va="center",
            bbox=ON_WHITE,
        )
    axes.axvline(1, color=TARGET, linewidth=1, linestyle=":")
    axes.set_yticks(range(len(ranked)), labels)
    axes.margins(x=0.2)
    target = report.settings["target"].split("/")[-1]
    axes.set(xlabel="speed-up over plain decoding, with 95% interval", xlim=(0, None))
    axes.set(title=f"{target}, recorded", ylim=(len(ranked) - 0.4, -0.6))
    told = "; ".join(f"{a} {report.speedup(m):.2f}" for a, m in zip(labels, ranked, strict=True))
    show(figure, f"The speed-up of each method on {target}: {told}.")


def frontier(report: LoadReport) -> None:
    """Each user's speed against the total, with a line for each method and a mark for each load."""
    figure, axes = plt.subplots(figsize=(WIDTH, 3.8))
    for method, look in _looks(report).items():
        totals = [report.run(method, users).throughput for users in report.loads]
        each = [total / users for total, users in zip(totals, report.loads, strict=True)]
        axes.plot(totals, each, label=method, **look)
        if method == PLAIN:
            for users, point in zip(report.loads, zip(totals, each, strict=True), strict=True):
                style = {"textcoords": "offset points", "color": TARGET, "ha": "left"}
                axes.annotate(str(users), point, (4, 5), **style)  # type: ignore[arg-type]
    axes.set(xlabel="tokens a second, all users together", ylabel="tokens a second for each user")
    axes.set(title=f"Recorded on {report.processor}", xlim=(0, None), ylim=(0, None))
    axes.legend()
    show(figure, "Each user's speed falls as the total rises. Deep drafts reach a lower total.")


def crossover(report: LoadReport, live: LoadReport | None = None) -> None:
    """Each method's speed-up against the load, with intervals, and any `live` run's."""
    figure, axes = plt.subplots(figsize=(WIDTH, 3.8))
    for place, (method, look) in enumerate(list(_looks(report).items())[1:]):
        values, lows, highs = zip(*(report.ratio(method, n) for n in report.loads), strict=True)
        axes.plot(report.loads, values, label=method, **look)
        axes.fill_between(report.loads, lows, highs, color=look["color"], alpha=0.12, linewidth=0)
        if live and method in live.methods:
            here = [live.ratio(method, users).value for users in live.loads]
            hollow: dict[str, Any] = look | {
                "linestyle": "",
                "markerfacecolor": "none",
                "markersize": 7,
            }
            axes.plot([1.06 ** (place + 1) * users for users in live.loads], here, **hollow)
    axes.axhline(1, color=TARGET, linewidth=1)
    axes.set(xscale="log", xlabel="users", ylabel="speed-up over plain decoding", ylim=(0, None))
    axes.set_xticks(report.loads, list(map(str, report.loads)), minor=False)
    axes.minorticks_off()
    axes.set_title(
        "Lines: recorded, with 95% intervals."
        + " Hollow marks, set to the right: this run." * bool(live)
    )
    axes.legend()
    show(figure, "Speed-up against users, for each depth. Deeper drafts fall below 1 sooner.")


def _looks(report: LoadReport) -> dict[str, dict[str, Any]]:
    lines = NAMED_LINES | {PLAIN: (TARGET, "-"), DYNAMIC: (PURPLE, "-")}
    shown = [method for method in report.methods if method != USELESS]
    return {
        name: {
            "color": lines[name][0],
            "linestyle": lines[name][1],
            "marker": mark,
            "markersize": 4,
        }
        for name, mark in zip(shown, "os^vD", strict=False)
    }
