"""`advise`: predict every method on some prompts, and confirm the best on others. Chapter 14."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from specbook.advisor.advice import Advice
from specbook.advisor.candidates import (
    free_candidates,
    head_tree_candidates,
    model_candidates,
    own_candidate,
)
from specbook.advisor.findings import Confirmation, Prediction
from specbook.advisor.forecast import (
    WORTHWHILE,
    Candidate,
    Curve,
    last_gainful_load,
    predicted_speedup,
)
from specbook.advisor.handoff import METHODS
from specbook.advisor.race import measured_speedup, run_heats, verdict_on
from specbook.advisor.trials import Workload, pass_curves, plain_answers
from specbook.api.job import make_job
from specbook.api.prompt import Tools
from specbook.core import Drafter, Model, Sampling
from specbook.core.arguments import whole_number
from specbook.drafters.head import HeadDrafter
from specbook.drafters.kinds import best_head_drafter, drafter_for, read_any_head
from specbook.drafters.model import ModelDrafter
from specbook.heads.head import Head
from specbook.prompts.entries import Prompts, entries_in
from specbook.prompts.entry import Entry
from specbook.timing import machine

USUAL_PROMPT_TOKENS = 170
"""Where prompts are longer, it measures fewer, down to half of the sample, to save time."""

UNSAVED_HEAD = "YOUR_HEAD_FILE"

Tell = Callable[[str], object]


def advise(
    target: Model,
    prompts: Prompts,
    draft: Model | None = None,
    head: str | Path | Head | None = None,
    *,
    max_new_tokens: int = 96,
    sample: int = 12,
    progress: Tell | None = None,
    column: str | None = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float = 1.0,
    drafters: Mapping[str, Drafter] | None = None,
    tools: Tools | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
) -> Advice:
    """Say whether speculation pays when `target` answers `prompts` on this machine.

    Args:
        prompts: A file of prompts, or a list. Text is sent as a chat message if `target` can chat.
        draft: A draft model to consider. N-gram lookup always is.
        head: A head, or its file. None is the target's own MTP layer, or a head that ships for it.
        sample: The most prompts to measure, drawn at random. Half predict, and half confirm.
        progress: Called with a line of text as each step begins, as `print` can be.
        column: The field of the file that holds the prompts, if that is not plain.
        temperature: What the answers will be sampled at. 0 is greedy.
        top_k, top_p, min_p, repetition_penalty: The other sampling settings, as in `generate`.
        drafters: Drafters of your own to consider, by name.
        tools: What the model may call, for every prompt. A file's records can have their own.
        chat_template_kwargs: The chat template's own settings, for every prompt.
    """
    tell = progress or str
    limit = whole_number("max_new_tokens", max_new_tokens, at_least=2)
    work = Workload(target, limit, Sampling(temperature, top_k, top_p, repetition_penalty, min_p))
    whole_number("sample", sample, at_least=1)
    make_job(target, [], None if draft is None else ModelDrafter(draft, 1))  # Checks the pair.
    heads = _head_drafter(target, head)
    own = _own_drafters(target, drafters)
    everything = entries_in(prompts, column, tools, chat_template_kwargs)
    chosen = _sample_of(target, everything, sample)
    # The best of many predictions owes something to luck, so other prompts have to confirm it.
    half = len(chosen) // 2
    predicting = chosen[:half] or chosen
    confirming = chosen[half:]

    tell(f"Writing plain answers to {len(predicting)} of {len(everything)} prompts ...")
    answers = plain_answers(work, predicting)
    tell("Timing passes ...")
    models = {"target": target}
    if draft:
        models["draft"] = draft
    curves = pass_curves(models, answers, work.sampling)
    curve = curves["target"]
    tell("Simulating each method on those answers ...")
    candidates = list(free_candidates(work, heads, answers, curve))
    if draft:
        candidates += model_candidates(work, draft, answers, curves["draft"])
    elif heads and head is None:
        candidates += head_tree_candidates(work, heads, answers)
    for name, drafter in own.items():
        tell(f"Running {name} on those prompts ...")
        candidates.append(own_candidate(work, name, drafter, predicting, curve))

    predictions = {each: _prediction(each, curve) for each in candidates}
    confirmations = list(confirm(work, finalists(predictions), confirming, curve, tell))
    is_won = confirmations[-1].verdict == "on"
    deciding = confirmations[-1] if is_won else confirmations[0]
    family = {deciding.method}
    if deciding.method == "auto":  # Under load, its draft model or its head can go on alone.
        family.add(heads.head_class.kind if heads and not draft else "model")
    return Advice(
        target=target.source or target.name,
        draft=(draft.source or draft.name) if draft else None,
        head=_name_of(head),
        hardware=machine.hardware(target.device),
        versions=machine.versions(),
        prompts=len(everything),
        prompts_measured=len(chosen),
        max_new_tokens=limit,
        pass_seconds=curves,
        predictions=list(predictions.values()),
        confirmation=deciding,
        last_load=last_gainful_load([each for each in candidates if each.method in family], curve),
        temperature=float(temperature),
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        vocab_sizes={name: model.vocab_size for name, model in models.items()},
        other_races=[each for each in confirmations if each is not deciding],
    )


def finalists(predictions: Mapping[Candidate, Prediction]) -> list[Candidate]:
    """The best prediction, and the best for any other method if that might be worthwhile."""
    best, *rest = sorted(predictions, key=lambda each: -predictions[each].speedup.value)
    for other in rest:
        if other.method != best.method and predictions[other].speedup.high >= WORTHWHILE:
            return [best, other]
    return [best]


def confirm(
    work: Workload,
    candidates: Sequence[Candidate],
    prompts: Sequence[list[int]],
    curve: Curve,
    tell: Tell,
) -> Iterator[Confirmation]:
    """Race `candidates` in turn against plain decoding, until one wins."""
    for candidate in candidates:
        tell(f"Confirming {candidate.method} on {len(prompts)} of the prompts ...")
        heats = run_heats(work, candidate.drafter, prompts)
        measured = measured_speedup(heats)
        simulated = candidate.on([heat.answer for heat in heats])
        found = Confirmation(
            candidate.method,
            candidate.k,
            len(prompts),
            predicted=predicted_speedup(simulated, curve).value,
            measured=measured.value,
            divergences=[heat.divergence for heat in heats if heat.divergence],
            verdict=verdict_on(measured),
            interval=measured.interval,
        )
        yield found
        if found.verdict == "on":
            return


def _prediction(candidate: Candidate, curve: Curve) -> Prediction:
    return Prediction(
        candidate.method,
        candidate.k,
        candidate.acceptance_rate,
        candidate.tokens_per_round,
        predicted_speedup(candidate, curve),
        last_gainful_load([candidate], curve),
    )


def _name_of(head: str | Path | Head | None) -> str | None:
    if isinstance(head, Head):
        return UNSAVED_HEAD
    return None if head is None else str(head)


def _own_drafters(target: Model, drafters: Mapping[str, Drafter] | None) -> Mapping[str, Drafter]:
    if not isinstance(drafters, Mapping | None):
        raise ValueError(f"drafters must be a dict of name: drafter, not {type(drafters).__name__}")
    for name, drafter in (drafters or {}).items():
        if not (isinstance(name, str) and name.strip()) or name in (*METHODS, "auto"):
            raise ValueError(f"drafters needs names that no built-in method has, not {name!r}")
        if not isinstance(drafter, Drafter):
            raise ValueError(f"drafters[{name!r}] must be a Drafter, not {type(drafter).__name__}")
        drafter.check(target)
    return drafters or {}


def _sample_of(target: Model, entries: list[Entry], most: int) -> list[list[int]]:
    # A prompt that came twice could both predict and confirm.
    distinct = {}
    for entry in reversed(entries):
        distinct[repr((entry.prompt, entry.tools, entry.chat_template_kwargs))] = entry
    drawn = random.Random(0).sample(list(distinct.values()), min(most, len(distinct)))
    chosen: list[list[int]] = []
    for entry in drawn:
        ids = entry.as_request(target).encode(target)
        are_too_few = len(chosen) < max(most / 2, 3)
        has_time = sum(map(len, chosen)) < most * USUAL_PROMPT_TOKENS
        if are_too_few or has_time:
            chosen.append(ids)
    return chosen


def _head_drafter(target: Model, head: str | Path | Head | None) -> HeadDrafter | None:
    if head is None:
        return best_head_drafter(target)
    if not isinstance(head, str | Path | Head):
        raise ValueError(f"head must be a head's file, not {type(head).__name__}")
    head = head if isinstance(head, Head) else read_any_head(head, target)
    drafter = drafter_for(head)
    drafter.check(target)
    return drafter
