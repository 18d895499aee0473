"""A benchmark report as text that reads well in a terminal and is also Markdown."""

from collections.abc import Sequence
from statistics import median

from specbook.api.view import printable
from specbook.bench.runs import LLAMA_CPP, PEERS, PLAIN, TRANSFORMERS, MethodRuns, Run
from specbook.bench.tables import optional, table, times

NAMES = {PLAIN: "plain decoding", "model": "draft model", TRANSFORMERS: "transformers assisted"}


class Report(MethodRuns):
    def as_text(self) -> str:
        ours = [method for method in self.methods if method not in (PLAIN, *PEERS)]
        parts = [_conditions(self), _by_method(self)]
        if ours:
            parts += [_against_peer(self, ours[0], peer) for peer in PEERS if peer in self.methods]
            parts.append(_by_task(self, ours[0]) if len(ours) == 1 else _side_by_side(self, ours))
        parts += [_where_time_goes(self), _divergences(self)]
        return printable("\n\n".join(filter(None, parts))) + "\n"


def _conditions(report: Report) -> str:
    settings = report.settings
    depth = "each method's own depth" if settings["k"] is None else f"k = {settings['k']}"
    prompts = len({run.prompt for run in report.runs})
    source = settings.get("source") or f"the {settings['split']} split"
    if settings.get("context"):
        source += f", each behind {settings['context']} tokens of other text"
    sampling = "greedy" if report.is_greedy else f"temperature {settings['temperature']:g}"
    lines = [
        f"Target: {settings['target']}, {settings['dtype']}, {settings['kernel']} kernel",
        f"Draft: {settings['draft'] or 'no second model'}, {depth}",
        f"Prompts: {prompts} from {source}, {sampling}, up to "
        f"{settings['max_new_tokens']} tokens each, prompt pass included",
    ]
    if trials := settings["peer_trials"]:
        speeds = ", ".join(f"{dtype} {speed:.1f}" for dtype, speed in trials.items())
        lines.append(f"Peer: {settings['peer_dtype']}, the fastest in a trial ({speeds} tokens/s)")
    if server := settings.get("llama_server"):
        lines.append(f"Peer: llama.cpp, {server}")
    return report.conditions(*lines)


def _where_time_goes(report: Report) -> str:
    rows, parts = [], ("draft", "verify", "accept", "host")
    for method in report.methods:
        runs = report.select(method)
        splits = [run.split for run in runs if run.split]
        if later_rounds := sum(run.counts.rounds - 1 for run in runs if run.counts and run.split):
            totals = [sum(getattr(split, part) for split in splits) for part in parts]
            row = [f"{1000 * median(split.first_token for split in splits):.0f}"]
            row.append(f"{1000 * _seconds_per_token(runs):.1f}")
            row += [f"{1000 * total / later_rounds:.1f}" for total in totals]
            rows.append([NAMES.get(method, method), *row])
    if not rows:
        return ""
    header = ["ms", "first token", "later token", "a round: draft", *parts[1:]]
    rate = report.settings["weight_bytes"] / _seconds_per_token(report.select(PLAIN))
    limit, memory = report.settings["bandwidth"], max(run.memory_bytes or 0 for run in report.runs)
    return (
        f"{table(header, rows)}\n\nPlain decoding reads its weights at {rate / 1e9:.1f} GB/s: "
        f"{rate / limit:.0%} of the {limit / 1e9:.1f} GB/s that a bare read of memory reached. "
        f"Between rounds, with every model loaded, the process held at most {memory / 1e9:.1f} GB."
    )


def _seconds_per_token(runs: Sequence[Run]) -> float:
    later = sum(run.seconds - run.split.first_token for run in runs if run.split)
    return later / sum(run.tokens - 1 for run in runs)


def _by_method(report: Report) -> str:
    header = ["method", "tokens/s", "speed-up (95% interval)", "tokens a round", "same tokens"]
    rows = []
    for method in report.methods:
        figures = report.summary(method)
        rows.append(
            [
                NAMES.get(method, method),
                f"{figures['tokens_per_second']:.2f}",
                _ratio(report, method, over=PLAIN),
                optional(figures["tokens_per_round"], ".2f"),
                f"{figures['identical']} of {figures['runs']}" if report.is_greedy else "-",
            ]
        )
    return table(header, rows)


def _against_peer(report: Report, method: str, peer: str) -> str:
    name = NAMES.get(method, f"{method} drafter")
    lead = f"With the {name}, we decode at {_ratio(report, method, over=peer)} the speed of"
    if peer == LLAMA_CPP:
        return f"{lead} llama.cpp."
    return (
        f"{lead} transformers assisted generation.\n"
        f"Of that, {report.speedup(method):.2f}× comes from speculation, and "
        f"{report.speedup(PLAIN, over=peer):.2f}× from our forward pass and its "
        f"{report.settings['kernel']} kernel."
    )


def _by_task(report: Report, method: str) -> str:
    header = ["task", f"{NAMES.get(method, method)} speed-up", "tokens a round", "acceptance rate"]
    rows = []
    for task in report.tasks:
        figures = report.summary(method, task)
        rows.append(
            [
                task,
                f"{figures['speedup']:.2f}×",
                optional(figures["tokens_per_round"], ".2f"),
                optional(figures["acceptance_rate"], ".0%"),
            ]
        )
    return table(header, rows)


def _side_by_side(report: Report, methods: Sequence[str]) -> str:
    rows = [
        [
            NAMES.get(method, method),
            *(f"{report.speedup(method, task=task):.2f}×" for task in report.tasks),
        ]
        for method in methods
    ]
    return table(["speed-up by task", *report.tasks], rows)


def _divergences(report: Report) -> str:
    return "\n".join(
        f"- On a {run.task} prompt, {NAMES.get(run.method, run.method)} differs at {run.divergence}"
        for run in report.runs
        if run.divergence
    )


def _ratio(report: Report, method: str, over: str) -> str:
    interval = None if method == over else report.interval(method, over)
    speedup = report.speedup(method, over)
    return times(speedup, *interval) if interval else f"{speedup:.2f}×"
