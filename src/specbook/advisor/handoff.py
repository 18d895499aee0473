"""A method and a depth, written out as the settings of four inference engines.

Each engine's name carries the version whose source its flags were checked against.
"""

import json
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from specbook.core import Sampling
from specbook.core.arguments import whole_number
from specbook.models.gguf_source import ON_THE_HUB, means_one_file

METHODS = ("none", "model", "ngram", "eagle3", "mtp", "block", "medusa")

NOT_RUN = "This project has not run these settings."
OUR_HEADS = "specbook's heads of this kind do not load here"
EXPORTED = "eagle3-head"
"""The folder that an EAGLE-3 head is exported to."""
OWN_MTP = f"{OUR_HEADS}: this works only if the target was released with MTP layers of its own."
DFLASH = "DFLASH_CHECKPOINT"
OWN_DFLASH = f"{OUR_HEADS}: replace {DFLASH} with a DFlash drafter trained for this target."

TRANSFORMERS = "transformers 5.27.1"
VLLM = "vLLM 0.36.0"
SGLANG = "SGLang 1.0.1"
LLAMA_CPP = "llama.cpp f5e6915"
LARGEST_VOCAB_GAP = {TRANSFORMERS: 0, VLLM: 0, SGLANG: 0, LLAMA_CPP: 128}
"""By how many tokens each engine lets a draft model's vocabulary size differ from the target's."""


class EngineSettings(NamedTuple):
    """What to paste into one engine, or "" if there is nothing, and what to know first."""

    engine: str
    settings: str
    note: str


class _Choice(NamedTuple):
    method: str
    k: int
    target: str
    draft: str
    last_load: int | None
    sampling: Sampling
    export: str


def engine_settings(
    method: str,
    k: int,
    target: str,
    draft: str | None = None,
    *,
    last_load: int | None = None,
    head: str | None = None,
    **sampling: Any,
) -> list[EngineSettings]:
    """Each engine's settings for drafting a chain of `k` guesses by `method`.

    `target` and `draft` are as in `load`, and only the method "model" uses `draft`.
    `last_load` is the most simultaneous users at which speculation still gained. `head` is
    where an EAGLE-3 head is, or None for the one that ships. `sampling` is as in `generate`.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    export = ["specbook", "export-head", _model_name("head", head or "shipped")]
    export += ["--target", _model_name("target", target), "--out", EXPORTED]
    choice = _Choice(
        method,
        whole_number("k", k, at_least=0 if method == "none" else 1),
        _model_name("target", target),
        _model_name("draft", draft) if method == "model" else "",
        None if last_load is None else whole_number("last_load", last_load, at_least=1),
        Sampling(**sampling),
        f"{shlex.join(export)}\n" if method == "eagle3" else "",
    )
    writers = {
        TRANSFORMERS: _transformers,
        VLLM: _vllm,
        SGLANG: _sglang,
        LLAMA_CPP: _llama_cpp,
    }
    nothing_to_set = {
        "none": "Nothing to set: speculation is off unless you ask for it.",
        "medusa": f"This version has no Medusa method, and {OUR_HEADS}.",
    }
    if method in nothing_to_set:
        return [EngineSettings(engine, "", nothing_to_set[method]) for engine in writers]
    if any(map(means_one_file, filter(None, (choice.target, choice.draft)))):
        writers = dict.fromkeys(writers, _not_for_gguf) | {LLAMA_CPP: _llama_cpp}
    return [EngineSettings(engine, *write(choice)) for engine, write in writers.items()]


def _model_name(argument: str, name: str | Path | None) -> str:
    if not name:
        raise ValueError(f"{argument} must be a Hub id or a folder, not {name!r}")
    name = str(name)
    if name.startswith("~/"):  # Once quoted, it would no longer mean the home folder.
        return str(Path(name).expanduser())
    return f"./{name}" if name.startswith("-") else name  # Quotes do not stop it being a flag.


def _not_for_gguf(choice: _Choice) -> tuple[str, str]:
    return "", "This advice is for GGUF files. For this engine, measure the original models."


def _transformers(choice: _Choice) -> tuple[str, str]:
    def loading(variable: str, name: str) -> str:
        return f'{variable} = AutoModelForCausalLM.from_pretrained({name!r}, device_map="auto")'

    set_up = [loading("target", choice.target)]
    if choice.method == "model":
        set_up += [
            loading("draft", choice.draft),
            f"draft.generation_config.num_assistant_tokens = {choice.k}",
            'draft.generation_config.num_assistant_tokens_schedule = "constant"',
            "draft.generation_config.assistant_confidence_threshold = 0",
        ]
        option = "assistant_model=draft"
        note = "It takes one prompt at a time. The threshold of 0 stops it cutting drafts short."
    elif choice.method == "ngram":
        option = f"prompt_lookup_num_tokens={choice.k}"
        note = "It takes one prompt at a time, and matches only the last one or two tokens."
    elif choice.method == "mtp":
        option = "use_mtp=True"
        layers = "It needs num_mtp_layers in the target's configuration, and guesses once for each."
        note = _sentences(OWN_MTP, layers, NOT_RUN)
    elif choice.method == "eagle3":
        return "", "This version does not run EAGLE-3 heads."
    else:
        return "", (
            f"{OUR_HEADS}. If the target has a DFlash drafter that transformers can load, pass it "
            'as assistant_model with speculation_type="dflash", which this project has not run.'
        )
    sampling = choice.sampling
    keywords: dict[str, Any] = {"do_sample": not sampling.greedy}
    if not sampling.greedy:
        # Left alone, it would take top-k and top-p from the checkpoint, or keep only 50 tokens.
        keywords |= {"temperature": float(sampling.temperature), "top_k": 0, "top_p": 1.0}
    keywords |= _cuts_and_penalty(sampling)
    spelled_out = ", ".join(f"{name}={value}" for name, value in keywords.items())
    lines = [
        "from transformers import AutoModelForCausalLM, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({choice.target!r})",
        *set_up,
        "",
        'inputs = tokenizer("Once upon a time", return_tensors="pt").to(target.device)',
        "output = target.generate(",
        f"    **inputs, {option}, max_new_tokens=64,",
        f"    {spelled_out},",
        ")",
        "print(tokenizer.decode(output[0]))",
    ]
    return "\n".join(lines), note


def _vllm(choice: _Choice) -> tuple[str, str]:
    by_method: dict[str, tuple[dict[str, object], str]] = {
        "model": ({"method": "draft_model", "model": choice.draft}, ""),
        # Left alone, it drafts only after a match of five tokens.
        "ngram": ({"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 4}, ""),
        "eagle3": ({"method": "eagle3", "model": EXPORTED}, ""),
        "mtp": ({"method": "mtp"}, OWN_MTP),
        "block": ({"method": "dflash", "model": DFLASH}, OWN_DFLASH),
    }
    config, note = by_method[choice.method]
    config["num_speculative_tokens"] = choice.k
    if choice.sampling.temperature and choice.method != "ngram":
        # Left alone, the draft takes its favourite, which a sampling target keeps less often.
        config["draft_sample_method"] = "probabilistic"
    load = ""
    last = choice.last_load
    if last:
        # Rows are first batch size, last, and depth. The final row holds for all larger batches.
        schedule = [[1, last, choice.k], [last + 1, last + 1, 0]]
        config["num_speculative_tokens_per_batch_size"] = schedule
        load = f"The schedule stops drafting above {_users(last)}."
    as_json = json.dumps(config, ensure_ascii=False)
    command = _command(["vllm", "serve", choice.target], ["--speculative-config", as_json])
    request = _request(choice.sampling)
    if "min_p" in _cuts_and_penalty(choice.sampling):
        request += " vLLM 0.29 refuses min_p while it speculates, so check that yours takes it."
    return choice.export + command, _sentences(note, load, request, NOT_RUN)


def _sglang(choice: _Choice) -> tuple[str, str]:
    chain = {"num-steps": str(choice.k), "eagle-topk": "1"}
    flags, note = {
        "model": ({"algorithm": "STANDALONE", "draft-model-path": choice.draft, **chain}, ""),
        "ngram": ({"algorithm": "NGRAM", "ngram-max-bfs-breadth": "1"}, ""),
        "eagle3": ({"algorithm": "EAGLE3", "draft-model-path": EXPORTED, **chain}, ""),
        "mtp": ({"algorithm": "NEXTN", **chain}, OWN_MTP),
        "block": ({"algorithm": "DFLASH", "draft-model-path": DFLASH}, OWN_DFLASH),
    }[choice.method]
    flags["num-draft-tokens"] = str(choice.k + 1)  # It counts the target's newest token too.
    lines = [[f"--speculative-{name}", value] for name, value in flags.items()]
    if choice.sampling.temperature and choice.method in (
        "eagle3",
        "mtp",
    ):  # The others refuse this flag.
        lines.append(["--speculative-use-rejection-sampling"])
    elif choice.sampling.temperature and choice.method == "model":
        note = "Its draft model cannot sample, so expect a lower acceptance than ours."
    command = _command(["sglang", "serve", "--model-path", choice.target], *lines)
    cap = "Speculation caps it at 48 requests at once, unless you set --max-running-requests."
    request = _request(choice.sampling)
    return choice.export + command, _sentences(note, cap, _load_warning(choice), request, NOT_RUN)


def _llama_cpp(choice: _Choice) -> tuple[str, str]:
    chain = {"draft-n-max": str(choice.k)}
    if choice.sampling.temperature and choice.method in (
        "model",
        "mtp",
    ):  # The others cannot sample.
        chain["draft-sampling"] = "probabilistic"
    # It drafts nothing if the match is longer than the draft, as its usual 12 would be.
    lookup = {"ngram-simple-size-n": str(min(3, choice.k)), "ngram-simple-size-m": str(choice.k)}
    target_file, target_step = _gguf_file(choice.target, "target")
    draft_file = "draft.gguf"
    draft_step = ""
    if choice.method == "model":
        draft_file, draft_step = _gguf_file(choice.draft, "draft")
    elif choice.method in ("eagle3", "block"):
        drafter = (
            EXPORTED if choice.method == "eagle3" else "a DFlash drafter that was trained for it"
        )
        draft_step = f"convert {drafter} to draft.gguf with --target-model-dir"
    steps = ", and ".join(filter(None, (target_step, draft_step)))
    prepare = f"First {steps}." if steps else ""

    drafting = {"draft-model": draft_file, **chain}
    flags, note = {
        "model": ({"type": "draft-simple", **drafting}, prepare),
        "ngram": ({"type": "ngram-simple", **lookup}, prepare),
        "eagle3": ({"type": "draft-eagle3", **drafting}, prepare),
        "mtp": ({"type": "draft-mtp", **chain}, _sentences(OWN_MTP, prepare, NOT_RUN)),
        "block": ({"type": "draft-dflash", **drafting}, f"{OUR_HEADS}. {prepare} {NOT_RUN}"),
    }[choice.method]
    lines = [[f"--spec-{name}", value] for name, value in flags.items()]
    if choice.sampling.temperature and choice.method == "eagle3":
        note = _sentences(note, "Its head cannot sample, so expect a lower acceptance than ours.")
    command = _command(["llama-server", "--model", target_file], *lines)
    request = _llama_cpp_request(choice.sampling)
    return choice.export + command, _sentences(note, _load_warning(choice), request)


def _gguf_file(source: str, role: str) -> tuple[str, str]:
    """The file that llama.cpp needs for `source`, and the step that makes it, if there is one."""
    if not means_one_file(source):
        return f"{role}.gguf", f"convert the {role} to {role}.gguf"
    if ON_THE_HUB.fullmatch(source) and not Path(source).is_file():
        return Path(source).name, f"download {source}"
    return source, ""


def _cuts_and_penalty(sampling: Sampling) -> dict[str, Any]:
    """The settings other than the temperature that change the text."""
    settings: dict[str, Any] = {}
    if not sampling.greedy:
        if sampling.top_k:
            settings["top_k"] = int(sampling.top_k)
        if sampling.top_p:
            settings["top_p"] = float(sampling.top_p)
        if sampling.min_p:
            settings["min_p"] = float(sampling.min_p)
    if sampling.repetition_penalty != 1:
        settings["repetition_penalty"] = float(sampling.repetition_penalty)
    return settings


def _request(sampling: Sampling) -> str:
    """A server takes its sampling settings from each request."""
    settings = _cuts_and_penalty(sampling)
    if not settings:
        return ""
    fields = {"temperature": float(sampling.temperature), **settings}
    return f"Send {json.dumps(fields)} with each request."


def _llama_cpp_request(sampling: Sampling) -> str:
    settings = _cuts_and_penalty(sampling)
    if not settings:
        return ""
    # Left alone, it makes cuts of its own, and applies the temperature after them.
    fields = {"temperature": float(sampling.temperature), "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    settings = fields | settings
    settings["samplers"] = ["penalties", "temperature", "top_k", "top_p", "min_p"]
    window = ""
    if "repetition_penalty" in settings:
        settings["repeat_penalty"] = settings.pop("repetition_penalty")
        window = "Our penalty covers the whole text, so raise repeat_last_n to match."
    return _sentences(f"Send {json.dumps(settings)} with each request.", window)


def _command(*lines: list[str]) -> str:
    """One command for a POSIX shell, continued over several lines."""
    return " \\\n  ".join(map(shlex.join, lines))


def _load_warning(choice: _Choice) -> str:
    if choice.last_load is None:
        return ""
    return f"It drafts at any load, so measure again if you serve over {_users(choice.last_load)}."


def _users(count: int) -> str:
    return f"{count} {'user' if count == 1 else 'users'} at once"


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
