"""A piece of advice in words, for a terminal or a notebook."""

import html
import shlex

from specbook.advisor.findings import Confirmation, Findings, Prediction
from specbook.advisor.forecast import LOADS, WORTHWHILE
from specbook.advisor.handoff import METHODS
from specbook.api.view import printable
from specbook.bench.recording import sampling_in_words
from specbook.bench.tables import optional, table, times
from specbook.files import last_name

USUAL_ERROR = 0.15
HEADER = ["method", "k", "acceptance", "tokens a round", "predicted speed-up (95% interval)"]


def as_text(advice: Findings) -> str:
    parts = [_headline(advice), *_paragraphs(advice), table(HEADER, _rows(advice))]
    if advice.handed_off:
        parts += [_handoff(advice, advice.handed_off)]
        for engine, settings, note in advice.engines:
            lines = [line for line in (f"{engine}:", settings, note) if line]
            parts.append("\n".join(lines))
    return printable("\n\n".join([*parts, _headline(advice)])) + "\n"


def as_html(advice: Findings) -> str:
    def tagged(tag: str, *texts: str) -> str:
        return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts if text)

    rows = [tagged("th", *HEADER), *(tagged("td", *row) for row in _rows(advice))]
    body = f"<p>{tagged('b', _headline(advice))}</p>{tagged('p', *_paragraphs(advice))}"
    body += f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    if advice.handed_off:
        body += tagged("p", _handoff(advice, advice.handed_off))
        for engine, settings, note in advice.engines:
            details = tagged("summary", engine) + tagged("pre", settings) + tagged("p", note)
            body += f"<details>{details}</details>"
    return f'<div class="mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{body}</div>'


def _headline(advice: Findings) -> str:
    if advice.verdict == "on":
        return f"Turn it on: {_named(advice.confirmation)}, {_speedup(advice.confirmation)}."
    return "Leave it off." if advice.verdict == "off" else "Too close to call."


def _paragraphs(advice: Findings) -> list[str]:
    decoding = sampling_in_words(advice.sampling)
    if advice.temperature:
        decoding = f"at {decoding}"
    best = max(advice.predictions, key=lambda each: each.speedup.value)
    races = sorted(advice.races, key=lambda race: race.method != best.method)  # As they were run.
    return [
        f"Measured: {last_name(advice.target)} on {_machine(advice)}, {decoding}, with "
        f"{advice.prompts_measured} of your {advice.prompts} prompts and up to "
        f"{advice.max_new_tokens} tokens each. "
        f"The best prediction was {best.speedup.value:.2f}×, for {_named(best)}.",
        *(_race(race, is_greedy=not advice.temperature) for race in races),
        *_next_steps(advice),
    ]


def _race(race: Confirmation, is_greedy: bool) -> str:
    error = race.predicted / race.measured - 1
    sentences = [
        f"Raced on {_counted(race.prompts, 'prompt')}, {_named(race)} gave "
        f"{_speedup(race)}, where {race.predicted:.2f}× was predicted ({error:+.0%}).",
        *(f"A text differs at {each}." for each in race.divergences),
    ]
    if is_greedy and not race.divergences:
        sentences.append("The text was the same.")
    if abs(error) > USUAL_ERROR:
        sentences.append(
            "Race and prediction are far apart, so the machine's speed may have changed. "
            "Trust the race over the table, or run it again with nothing else going on."
        )
    return " ".join(sentences)


def _next_steps(advice: Findings) -> list[str]:
    if advice.changed_the_text:
        return ["A difference that rounding cannot explain is a fault, so no speed-up counts."]
    if advice.verdict == "off":
        return [f"No race showed a gain of {WORTHWHILE}×, the least that is worth having."]
    if advice.verdict != "on":
        return [
            f"These prompts cannot tell whether the gain reaches {WORTHWHILE}×, the least that is "
            "worth having. To narrow the interval, give it more prompts and a larger sample."
        ]
    method, k, _ = advice.recommended
    users = advice.last_load or 1
    reach = "lasts to at least" if users == LOADS[-1] else "ends past"
    steps = [
        f"Predicted: the gain {reach} {_counted(users, 'simultaneous user')}, with the "
        "depth lowered as they arrive. To measure that, run specbook bench --users with the same "
        "models and prompts."
    ]
    if method == "auto" and advice.draft is None:  # That flag would load the usual draft model.
        steps.append("In Python, use sb.auto_drafter(target)")
    elif method in ("auto", *METHODS):
        steps.append(_drafter_flag(method, k, advice.head))
    return steps


def _drafter_flag(method: str, k: int, head: str | None) -> str:
    """How to choose `method` in specbook. No full stop follows, since it would get pasted too."""
    if method == "auto":
        return "In specbook, use --drafter auto"
    drafter = f"{method}:k={k}"
    first = ""
    if head and method not in ("model", "ngram"):
        if "," in head or "+" in head:  # In that flag, they separate settings and drafters.
            first = "Copy the head to NEW_PATH, with no comma or plus sign in it. "
            head = "NEW_PATH"
        drafter += f",path={head}"
    return f"{first}In specbook, use --drafter {shlex.quote(drafter)}"


def _handoff(advice: Findings, chosen: Prediction) -> str:
    sentences = [
        f"The settings below are for {_named(chosen)}, predicted at {chosen.speedup.value:.2f}×.",
        "That figure, like all those above, comes from specbook's own engine on this "
        f"{_machine(advice)}. Another engine's costs differ, so time it too.",
    ]
    if advice.refusing_engines:
        engines = ", ".join(advice.refusing_engines)
        sentences.append(f"These cannot run this draft model, so read their notes: {engines}.")
    return " ".join(sentences)


def _rows(advice: Findings) -> list[list[str]]:
    has_interval = advice.prompts_measured > 3  # Half of the prompts predict.
    return [
        [
            each.method,
            str(each.k) if each.method in METHODS else f"up to {each.k}",
            optional(each.acceptance_rate, ".0%"),
            f"{each.tokens_per_round:.2f}",
            times(*each.speedup) if has_interval else times(each.speedup.value),
        ]
        for each in sorted(advice.predictions, key=lambda each: (each.method, each.k))
    ]


def _named(entry: Prediction | Confirmation) -> str:
    """Only a chain has one depth."""
    return f"{entry.method} with k = {entry.k}" if entry.method in METHODS else entry.method


def _speedup(race: Confirmation) -> str:
    return times(race.measured, *race.interval) if race.interval else times(race.measured)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _machine(advice: Findings) -> str:
    return advice.hardware["gpu"] or advice.hardware["cpu"]
