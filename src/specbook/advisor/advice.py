"""What `advise` found, the verdict that follows from it, and its views as text, HTML and JSON."""

import html
import json
import shlex
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from specbook.advisor.forecast import LOADS, WORTHWHILE, Curve
from specbook.advisor.handoff import EngineSettings, engine_settings
from specbook.api.view import printable
from specbook.bench.tables import optional, table, times
from specbook.timing.intervals import Estimate
from specbook.verify.divergence import Divergence

FORMAT_VERSION = 1
USUAL_ERROR = 0.15
HEADER = ["method", "k", "acceptance", "tokens a round", "predicted speed-up (95% interval)"]


@dataclass(frozen=True)
class Prediction:
    """One method at one depth. The interval covers the choice of prompts, and not timing noise."""

    method: str
    k: int
    acceptance_rate: float | None
    tokens_per_round: float
    speedup: Estimate
    last_load: int | None = None


@dataclass(frozen=True)
class Confirmation:
    """The best prediction, raced for real on some `prompts`, beside its prediction for those."""

    method: str
    k: int
    prompts: int
    predicted: float
    measured: float
    divergences: list[Divergence]


class Recommendation(NamedTuple):
    """`method` is "none" for plain decoding. `speedup` is the measured one."""

    method: str
    k: int
    speedup: float


@dataclass(frozen=True, repr=False)
class Advice:
    """What `advise` returns. In a notebook it shows itself as a report.

    Attributes:
        prompts: How many were given. `prompts_measured` of them were used.
        pass_seconds: The cost of a pass by its tokens, for the "target" and any "draft".
        last_load: The most users at which the best method is predicted to gain, if any.
    """

    target: str
    draft: str | None
    head: str | None
    hardware: dict[str, Any]
    versions: dict[str, str]
    prompts: int
    prompts_measured: int
    max_new_tokens: int
    pass_seconds: dict[str, Curve]
    predictions: list[Prediction]
    confirmation: Confirmation
    last_load: int | None

    @property
    def changed_the_text(self) -> bool:
        return any(each.verdict == "fault" for each in self.confirmation.divergences)

    @property
    def best_predicted(self) -> float:
        """The highest speed-up that was predicted, over all the prompts that were measured."""
        return max(each.speedup.value for each in self.predictions)

    @property
    def recommended(self) -> Recommendation:
        """The best method, if both the prediction and the clock say that it is worthwhile."""
        best = self.confirmation
        if min(best.measured, self.best_predicted) < WORTHWHILE or self.changed_the_text:
            return Recommendation("none", 0, 1.0)
        return Recommendation(best.method, best.k, best.measured)

    @property
    def handed_off(self) -> Prediction | None:
        """What `engines` is for: the best method that they have too, if it is worthwhile."""
        others = [each for each in self.predictions if each.method != "auto"]
        best = max(others, key=lambda each: each.speedup.value)
        is_wanted = self.recommended.method != "none" and best.speedup.value >= WORTHWHILE
        return best if is_wanted else None

    @property
    def engines(self) -> list[EngineSettings]:
        """The matching settings for transformers, vLLM, SGLang and llama.cpp."""
        if (best := self.handed_off) is None:
            return engine_settings("none", 0, self.target)
        last_load = None if best.last_load == LOADS[-1] else best.last_load or 1
        return engine_settings(best.method, best.k, self.target, self.draft, last_load=last_load)

    def to_json(self) -> str:
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "kind": "advice"}
        content |= {"recommended": self.recommended._asdict(), **asdict(self)}
        for entry, prediction in zip(content["predictions"], self.predictions, strict=True):
            entry["speedup"], *entry["speedup_interval"] = prediction.speedup
        engines = [engine._asdict() for engine in self.engines]
        return json.dumps(content | {"engines": engines}, indent=1) + "\n"

    def as_text(self) -> str:
        verdict, *findings = self._findings()
        parts = [verdict, *findings, table(HEADER, self._rows())]
        if self.handed_off:
            parts += ["\n".join(filter(None, [f"{e}:", s, note])) for e, s, note in self.engines]
        return printable("\n\n".join([*parts, verdict])) + "\n"

    def _findings(self) -> list[str]:
        best, (method, k, speedup) = self.confirmation, self.recommended
        machine = self.hardware["gpu"] or self.hardware["cpu"]
        findings = [
            "Leave it off."
            if method == "none"
            else f"Turn it on: {method}, k = {k}, {speedup:.2f}×.",
            f"Measured: {self.target} on {machine}, greedy, with {self.prompts_measured} of your "
            f"{self.prompts} prompts and up to {self.max_new_tokens} tokens each.",
            f"The best prediction was {self.best_predicted:.2f}×, for {best.method} with "
            f"k = {best.k}. Raced on {best.prompts} of the prompts, it gave {best.measured:.2f}×, "
            f"where {best.predicted:.2f}× was predicted for those "
            f"({best.predicted / best.measured - 1:+.0%}). "
            + " ".join(
                [f"A text differs at {each}." for each in best.divergences]
                or ["The text was the same."]
            ),
        ]
        if abs(best.predicted / best.measured - 1) > USUAL_ERROR:
            findings.append(
                "Those two are far apart, so the machine's speed may have changed during the run. "
                "Trust the race over the table, or run it again with nothing else going on."
            )
        if method == "none":
            return [
                *findings,
                f"To be worth it, the best prediction and the race must both reach {WORTHWHILE}×.",
            ]
        users = self.last_load or 1
        reach = "lasts to at least" if users == LOADS[-1] else "ends past"
        path = f",path={self.head}" if self.head and method not in ("model", "ngram") else ""
        drafter = "auto" if method == "auto" else shlex.quote(f"{method}:k={k}{path}")
        findings += [
            f"Predicted: the gain {reach} {users} simultaneous user{'s' * (users > 1)}, with the "
            "depth lowered as they arrive. To measure that, run specbook bench --users.",
            f"In specbook, use --drafter {drafter}.",
        ]
        if other := self.handed_off:
            findings[-1] += (
                f" The engines' settings are for {other.method} with k = {other.k}, predicted at "
                f"{other.speedup.value:.2f}× here. Their costs differ from ours, so time them too."
            )
        return findings

    def _rows(self) -> list[list[str]]:
        return [
            [
                each.method,
                str(each.k),
                optional(each.acceptance_rate, ".0%"),
                f"{each.tokens_per_round:.2f}",
                times(*each.speedup) if self.prompts_measured > 1 else f"{each.speedup.value:.2f}×",
            ]
            for each in sorted(self.predictions, key=lambda each: (each.method, each.k))
        ]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        def tagged(tag: str, *texts: str) -> str:
            return "".join(
                f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts if text
            )

        verdict, *findings = self._findings()
        rows = [tagged("th", *HEADER), *(tagged("td", *row) for row in self._rows())]
        body = f"<p>{tagged('b', verdict)}</p>{tagged('p', *findings)}"
        body += f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        for engine, settings, note in self.engines if self.handed_off else ():
            details = tagged("summary", engine) + tagged("pre", settings) + tagged("p", note)
            body += f"<details>{details}</details>"
        return f'<div class="mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{body}</div>'
