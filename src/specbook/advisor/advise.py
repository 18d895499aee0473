"""`advise`: measure, predict every method and depth, and confirm the winner. See chapter 14."""

import random
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from specbook.advisor.advice import Advice, Confirmation, Prediction
from specbook.advisor.candidates import free_candidates, model_candidates
from specbook.advisor.forecast import last_gainful_load, predicted_speedup
from specbook.advisor.trials import confirm, pass_curves, plain_answers
from specbook.api.job import make_job
from specbook.api.prompt import Prompt, encode
from specbook.core import Model
from specbook.core.arguments import whole_number
from specbook.drafters.block import BlockDrafter
from specbook.drafters.head import HeadDrafter
from specbook.drafters.medusa import MedusaDrafter
from specbook.drafters.model import ModelDrafter
from specbook.drafters.mtp import MTPDrafter
from specbook.drafters.policy.auto import shipped_head_for
from specbook.heads.file import load_head
from specbook.heads.head import Head
from specbook.prompts.file import Entries, prompts_for, read_prompt_file
from specbook.timing import machine

HEAD_DRAFTERS = {kind.kind: kind for kind in (MTPDrafter, BlockDrafter, MedusaDrafter)}
PROMPT_TOKENS = 2000
"""It stops adding prompts once they hold this many tokens, so that long ones take no longer."""

Tell = Callable[[str], object]


def advise(
    target: Model,
    prompts: str | Path | Iterable[Prompt],
    draft: Model | None = None,
    head: str | Path | Head | None = None,
    *,
    max_new_tokens: int = 96,
    sample: int = 12,
    progress: Tell | None = None,
    column: str | None = None,
) -> Advice:
    """Say whether speculation pays for greedy decoding of `prompts` by `target` on this machine.

    Args:
        prompts: A file of prompts, or a list. Text is sent as a chat message if `target` can chat.
        draft: A draft model to consider. N-gram lookup always is.
        head: A head, or its file. None considers the shipped MTP head, if it fits.
        sample: The most prompts to measure, drawn at random. A third of them confirm the winner.
        progress: Called with a line of text as each step begins, as `print` can be.
        column: The field of the file that holds the prompts, if that is not plain.
    """
    tell, limit = progress or str, whole_number("max_new_tokens", max_new_tokens, at_least=2)
    whole_number("sample", sample, at_least=1)
    make_job(target, [], None if draft is None else ModelDrafter(draft, 1))  # Checks the pair.
    heads = _head_drafter(target, head)
    everything = _entries(prompts, column)
    chosen = _sample_of(target, everything, sample)

    tell(f"Writing plain answers to {len(chosen)} of {len(everything)} prompts ...")
    answers = plain_answers(target, chosen, limit, with_states=heads is not None)
    tell("Timing passes ...")
    curves = pass_curves({"target": target} | ({"draft": draft} if draft else {}), answers)
    curve = curves["target"]
    tell("Simulating each method on those answers ...")
    candidates = list(free_candidates(target, heads, answers, limit, curve))
    if draft:
        candidates += model_candidates(target, draft, answers, limit, curves["draft"])

    everywhere = range(len(answers))
    speedups = [predicted_speedup(each, answers, curve, everywhere) for each in candidates]
    best, _ = max(zip(candidates, speedups, strict=True), key=lambda pair: pair[1].value)
    among = everywhere[: max(len(answers) // 3, 2)]
    tell(f"Confirming the best, {best.method} at depth {best.k}, on {len(among)} prompts ...")
    measured, divergences = confirm(target, best.drafter, [chosen[n] for n in among], limit)
    expected = predicted_speedup(best, answers, curve, among).value

    tokens = sum(len(answer.tokens) for answer in answers)
    predictions = [
        Prediction(
            each.method,
            each.k,
            each.acceptance_rate,
            tokens / sum(1 + len(rounds) for rounds in each.rounds),
            speedup,
            last_gainful_load([each], answers, curve),
        )
        for each, speedup in zip(candidates, speedups, strict=True)
    ]
    family = "model" if best.method == "auto" else best.method
    relatives = [each for each in candidates if each.method in (family, best.method)]
    return Advice(
        target=target.source or target.name,
        draft=(draft.source or draft.name) if draft else None,
        head=str(head) if isinstance(head, str | Path) else None,
        hardware=machine.hardware(target.device),
        versions=machine.versions(),
        prompts=len(everything),
        prompts_measured=len(chosen),
        max_new_tokens=limit,
        pass_seconds=curves,
        predictions=predictions,
        confirmation=Confirmation(best.method, best.k, len(among), expected, measured, divergences),
        last_load=last_gainful_load(relatives, answers, curve),
    )


def _entries(prompts: str | Path | Iterable[Prompt], column: str | None) -> Entries:
    if isinstance(prompts, str | Path):
        return read_prompt_file(Path(prompts).expanduser(), column)
    if not isinstance(prompts, Iterable) or isinstance(prompts, Mapping):
        raise ValueError(f"prompts must be a file or a list, not {type(prompts).__name__}")
    if entries := {f"prompts[{number}]": prompt for number, prompt in enumerate(prompts)}:
        return entries
    raise ValueError("prompts is empty")


def _sample_of(target: Model, entries: Entries, most: int) -> list[list[int]]:
    drawn = random.Random(0).sample(list(entries.items()), min(most, len(entries)))
    chosen: list[list[int]] = []
    for prompt in prompts_for(target, dict(drawn)):
        if len(chosen) < 2 or sum(map(len, chosen)) < PROMPT_TOKENS:
            chosen.append(encode(target, prompt))
    return chosen


def _head_drafter(target: Model, head: str | Path | Head | None) -> HeadDrafter | None:
    if head is None:
        return shipped_head_for(target)
    if not isinstance(head, str | Path | Head):
        raise ValueError(f"head must be a head's file, not {type(head).__name__}")
    head = head if isinstance(head, Head) else load_head(head)
    drafter = HEAD_DRAFTERS[head.kind](head)  # type: ignore[arg-type]
    drafter.check(target)
    return drafter
