"""`race`: the benchmark, for drafters and rules of your own. Every argument is checked here."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from specbook.api.job import make_job
from specbook.api.prompt import Tools
from specbook.bench.methods import Benchmark, Method, Request
from specbook.bench.report import Report
from specbook.bench.runs import PEERS, PLAIN
from specbook.core import Drafter, Model, Rule, Sampling, require_model
from specbook.core.arguments import as_list, whole_number
from specbook.prompts.entries import Prompts, entries_in

SAMPLING = [field.name for field in fields(Sampling)]
OTHER_SETTINGS = ["stop", "eos_token_id", "logprobs"]


def race(
    target: Model,
    prompts: Prompts,
    drafters: Mapping[str, Drafter | tuple[Drafter, Rule | None]],
    *,
    max_new_tokens: int = 96,
    seed: int | None = None,
    rule: Rule | None = None,
    repeats: int = 1,
    column: str | None = None,
    tools: Tools | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    progress: Callable[[str], object] | None = None,
    **settings: Any,
) -> Report:
    """Time each of `drafters` against plain decoding, on the same `prompts`.

    Args:
        prompts: A file of prompts, or a list. Text is sent as a chat message if `target` can chat.
        drafters: By name: a drafter, or a pair of a drafter and the rule that is to judge it.
        seed: Repeats the sampled texts. Prompt number i, counting repeats, gets `seed + i`.
        rule: Judges each drafter that is not in a pair. Plain decoding never uses it.
        repeats: How often each prompt is timed.
        column: The field of the file that holds the prompts, if that is not plain.
        progress: Called with a line of text after each prompt, as `print` can be.
        settings: Any other keywords of `generate`, but for `cache`.
    """
    require_model("target", target)
    max_new_tokens = whole_number("max_new_tokens", max_new_tokens, at_least=1)
    repeats = whole_number("repeats", repeats, at_least=1)
    if seed is not None:
        seed = whole_number("seed", seed, at_least=0)
    if not (progress is None or callable(progress)):
        raise ValueError(f"progress must be a function, such as print, not {progress!r}")
    sampling, options = _checked_settings(settings)
    make_job(target, [], rule=rule, **options)  # It checks these, and runs nothing.
    methods = _checked_methods(target, drafters, rule)

    entries = entries_in(prompts, column, tools, chat_template_kwargs)
    requests = [Request.of(entry, target) for entry in entries]
    source = Path(prompts).name if isinstance(prompts, str | Path) else "a list"
    benchmark = Benchmark(
        target, methods, max_new_tokens, sampling, repeats=repeats, seed=seed, options=options
    )
    return benchmark.run(requests, progress or str, source=source)


def _checked_settings(settings: Mapping[str, Any]) -> tuple[Sampling, dict[str, Any]]:
    """The sampling settings, and the rest."""
    if settings.get("cache") is not None:
        raise ValueError("cache would spare all but the first method its prefill: leave it out")
    for name in settings:
        if name not in (*SAMPLING, *OTHER_SETTINGS, "cache"):
            raise ValueError(f"race has no setting {name!r}: it takes those of generate")
    sampling = Sampling(**{name: settings[name] for name in SAMPLING if name in settings})
    options = {name: settings[name] for name in OTHER_SETTINGS if name in settings}
    # Every run reads these again, and an iterator could be read only once.
    options["stop"] = as_list(options.get("stop"))
    if not isinstance(options.get("eos_token_id", "model"), str):
        options["eos_token_id"] = as_list(options["eos_token_id"])
    return sampling, options


def _checked_methods(target: Model, drafters: object, rule: Rule | None) -> dict[str, Method]:
    if not isinstance(drafters, Mapping) or not drafters:
        raise ValueError('drafters must be a dict with at least one, such as {"mine": drafter}')
    methods = {}
    for name, given in drafters.items():
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"drafters must have text for its names, not {name!r}")
        if name in (PLAIN, *PEERS):
            raise ValueError(f"the report keeps the name {name!r} for itself: choose another")
        is_a_pair = isinstance(given, tuple | list) and len(given) == 2
        method = Method(*given) if is_a_pair else Method(given, rule)
        if not isinstance(method.drafter, Drafter):
            kind = type(method.drafter).__name__
            raise ValueError(f"drafters[{name!r}] must be a Drafter or (drafter, rule), not {kind}")
        try:
            make_job(target, [], method.drafter, rule=method.rule, is_dry_run=True)
        except ValueError as error:
            raise ValueError(f"drafters[{name!r}]: {error}") from error
        methods[name] = method
    return methods
