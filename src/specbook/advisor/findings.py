"""The parts of a piece of advice: what was predicted, what was measured, and what follows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from specbook.advisor.forecast import LOADS, WORTHWHILE, Curve
from specbook.advisor.handoff import LARGEST_VOCAB_GAP, METHODS, EngineSettings, engine_settings
from specbook.advisor.race import Verdict
from specbook.bench.recording import SAMPLING_SETTINGS
from specbook.timing.intervals import Estimate
from specbook.verify.divergence import Divergence

SUBSTITUTES = ("ngram", "eagle3")
"""What another engine can run, just as we measured it, in place of a draft model."""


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
    """A method raced for real, on so many `prompts` that had no part in choosing it.

    Attributes:
        predicted: The simulation's figure for the race's own answers. A drafter that cannot be
            simulated has its figure from the other prompts.
        interval: The 95% interval of the `measured` speed-up. One prompt gives none.
    """

    method: str
    k: int
    prompts: int
    predicted: float
    measured: float
    divergences: list[Divergence]
    verdict: Verdict
    interval: tuple[float, float] | None = None


class Recommendation(NamedTuple):
    """`method` is "none" for plain decoding. `speedup` is the measured one."""

    method: str
    k: int
    speedup: float


@dataclass(frozen=True, repr=False)
class Findings:
    """All that was predicted and measured, and the verdict that follows.

    Attributes:
        prompts: How many were given. `prompts_measured` of them were used.
        pass_seconds: The cost of a pass by its tokens, for the "target" and any "draft".
        confirmation: The race that was won, or else that of the best prediction.
        last_load: The most users at which that method is predicted to gain, if any.
        other_races: The runner-up's race if it was lost too, or the best's if the runner-up won.
        vocab_sizes: Of the "target" and any "draft". Empty if they were not recorded.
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
    temperature: float = 0.0
    other_races: list[Confirmation] = field(default_factory=list)
    vocab_sizes: dict[str, int] = field(default_factory=dict)
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0

    @property
    def sampling(self) -> dict[str, Any]:
        """The sampling settings that it is for, as keywords of `generate`."""
        return {name: getattr(self, name) for name in SAMPLING_SETTINGS}

    @property
    def races(self) -> list[Confirmation]:
        return [self.confirmation, *self.other_races]

    @property
    def changed_the_text(self) -> bool:
        return any(each.verdict == "fault" for race in self.races for each in race.divergences)

    @property
    def verdict(self) -> Verdict:
        """`"on"` if a race was won, `"off"` if all were lost, or else `"too close to call"`."""
        verdicts = {race.verdict for race in self.races}
        if self.changed_the_text or verdicts == {"off"}:
            return "off"
        return "on" if "on" in verdicts else "too close to call"

    @property
    def recommended(self) -> Recommendation:
        """The method that won its race. Without a clear win, it is plain decoding."""
        if self.verdict != "on":
            return Recommendation("none", 0, 1.0)
        return Recommendation(
            self.confirmation.method, self.confirmation.k, self.confirmation.measured
        )

    @property
    def handed_off(self) -> Prediction | None:
        """What `engines` is for: the winner, or else the best method that they have too."""
        winner = self.recommended
        if winner.method in METHODS:  # So is "none", which has no prediction.
            by_choice = {(each.method, each.k): each for each in self.predictions}
            return by_choice.get((winner.method, winner.k))
        return next((each for each in self._worthwhile if each.method in METHODS), None)

    @property
    def refusing_engines(self) -> list[str]:
        """The engines that cannot run `handed_off`, because of its draft model's vocabulary."""
        best = self.handed_off
        if best is None or best.method != "model" or "draft" not in self.vocab_sizes:
            return []
        gap = abs(self.vocab_sizes["target"] - self.vocab_sizes["draft"])
        return [engine for engine, largest in LARGEST_VOCAB_GAP.items() if gap > largest]

    @property
    def engines(self) -> list[EngineSettings]:
        """The matching settings for transformers, vLLM, SGLang and llama.cpp."""
        best = self.handed_off
        if best is None:
            return engine_settings("none", 0, self.target)
        settings = self._settings_for(best)
        for engine in self.refusing_engines:
            settings[engine] = self._substitute_for(engine)
        return list(settings.values())

    @property
    def _worthwhile(self) -> list[Prediction]:
        """The predictions of a gain, best first, less those of a method that lost its race."""
        losers = {race.method for race in self.other_races}
        gains = [each for each in self.predictions if each.speedup.value >= WORTHWHILE]
        standing = [each for each in gains if each.method not in losers]
        return sorted(standing, key=lambda each: each.speedup.value, reverse=True)

    def _settings_for(self, chosen: Prediction) -> dict[str, EngineSettings]:
        gains_at_any_load = chosen.last_load == LOADS[-1]
        settings = engine_settings(
            chosen.method,
            chosen.k,
            self.target,
            self.draft,
            last_load=None if gains_at_any_load else chosen.last_load or 1,
            head=self.head,
            **self.sampling,
        )
        return {each.engine: each for each in settings}

    def _substitute_for(self, engine: str) -> EngineSettings:
        """The best method that `engine` can run without the draft model."""
        refusal = (
            f"It refuses this draft model, whose vocabulary has {self.vocab_sizes['draft']:,} "
            f"tokens where the target's has {self.vocab_sizes['target']:,}."
        )
        substitutes = [each for each in self._worthwhile if each.method in SUBSTITUTES]
        for each in substitutes:
            _, settings, note = self._settings_for(each)[engine]
            if settings:
                instead = (
                    f"So these settings are for {each.method} with k = {each.k}, which was "
                    f"predicted at {each.speedup.value:.2f}× but not raced."
                )
                return EngineSettings(engine, settings, f"{refusal} {instead} {note}")
        return EngineSettings(engine, "", f"{refusal} No other method that it runs showed a gain.")
