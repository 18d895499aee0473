"""`load`: choose the implementation, device and precision for a model, and build it."""

import logging
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import torch

from specbook.backends.backend import BACKENDS, TunedBackend
from specbook.backends.cuda.launcher import EagerLauncher, GraphLauncher
from specbook.core import Launcher, Model
from specbook.models.endings import set_endings
from specbook.models.families import full_context_length, why_not_ours
from specbook.models.llama import Llama
from specbook.models.placement import Placement, choose_device, free_bytes, parse_dtype, place

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

notices = logging.getLogger("specbook")


def load(
    model: str | Path | torch.nn.Module,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    kernel: str | None = None,
    tokenizer: Any = None,
    graphs: bool | None = None,
) -> Model:
    """Load a causal language model, ready for `generate`.

    Llama, Mistral and Qwen run on our own forward pass. Anything else runs on `transformers`.

    Args:
        model: A Hugging Face Hub id, a folder, or a `transformers` model. A model object is used
            as it is, in evaluation mode, and is moved only if `device` or `dtype` is given.
        device: None takes the GPU, if there is one.
        dtype: The precision of the arithmetic. None is 16 bits on a GPU, and float32 on a CPU
            unless only bfloat16 fits in memory.
        kernel: "tuned" or "portable". None takes the tuned one on a CPU, except for a model object.
        tokenizer: Replaces the checkpoint's own. A model object has none without this.
        graphs: Whether our Llama replays short passes as CUDA graphs. None is yes on CUDA. On a
            CPU, True runs the same padded steps without recording them, which is only for study.
    """
    if not (graphs is None or isinstance(graphs, bool)):
        raise ValueError(f"graphs must be True, False or None, not {graphs!r}")
    if isinstance(tokenizer, str | Path):
        raise ValueError("tokenizer must be an object, such as AutoTokenizer.from_pretrained(name)")
    if isinstance(model, str | Path):
        try:
            loaded = _from_files(model, device, dtype, kernel, tokenizer)
        except (ValueError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # A foreign checkpoint can also fail as the model is built.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise ValueError(
                f"the files of {str(model)!r} could not be read: {cause:.200}"
            ) from error
        loaded.source = os.path.expanduser(model)  # noqa: PTH111 (a Path would respell a Hub id)
    elif isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        loaded = _from_object(model, device, dtype, kernel, tokenizer)
    else:
        kind = type(model).__name__
        raise ValueError(f"model must be a Hub id, a folder or a transformers model, not {kind}")
    use_graphs(loaded, graphs)
    return loaded


def use_graphs(model: Model, graphs: bool | None) -> None:
    """Switch `model` to the GPU path, or off it. `load` explains `graphs`."""
    is_cuda = model.device.type == "cuda"
    if graphs and (not isinstance(model, Llama) or model.device.type == "mps"):
        raise ValueError(f"graphs=True needs our own Llama on CUDA or a CPU, not {model}")
    model.stays_on_device = is_cuda or bool(graphs)
    if graphs is None:
        graphs = is_cuda
    if graphs and isinstance(model, Llama):
        model.launcher = GraphLauncher(model.name, len(model.blocks))
    else:
        model.launcher = EagerLauncher() if is_cuda else Launcher()


def _from_object(module: Any, device: Any, dtype: Any, kernel: str | None, tokenizer: Any) -> Model:
    from specbook.models.hybrid import adapt

    if kernel not in (None, "portable"):
        raise ValueError(f"kernel={kernel!r} needs a Hub id or a folder, not a model object")
    if device is not None:
        module = module.to(choose_device(device))
    if dtype is not None:
        module = module.to(parse_dtype(dtype))
    model = adapt(module, _name_of(module))
    model.tokenizer = tokenizer
    set_endings(model, getattr(module, "generation_config", None), module.config)
    _say_if_cut(model, module.config)
    return model


def _name_of(module: Any) -> str:
    """Its Hub id, or its folder's last name. Names get shared, and a path can be private."""
    source = str(module.name_or_path or "")
    if not source:
        return type(module).__name__
    if HUB_ID.fullmatch(source) and not Path(source).is_dir():
        return source
    return Path(source).resolve().name


def _from_files(
    source: str | Path, device: Any, dtype: Any, kernel: str | None, tokenizer: Any
) -> Model:
    # Imported late, because importing `transformers` takes seconds.
    from specbook.models.checkpoint import Checkpoint
    from specbook.models.hf import read_with_transformers, refuse_unsupported
    from specbook.models.hybrid import adapt
    from specbook.models.llama_weights import read_llama
    from specbook.models.tensors import has_llama_tensors

    checkpoint = Checkpoint(source)
    name = checkpoint.name
    refuse_unsupported(checkpoint.config, name)
    parameters = checkpoint.parameters
    stored_size = checkpoint.stored_dtype.itemsize
    obstacle = why_not_ours(checkpoint.config)
    is_llama = obstacle is None

    # `transformers` reads a model as float32, and only then can the kernel narrow its weights.
    tuned_bytes = min(stored_size, 4) if is_llama else 4
    placement = place(parameters, device, dtype, kernel, tuned_bytes)
    _require_room(name, parameters, placement)
    if dtype is None and placement.device.type == "cpu" and placement.dtype != torch.float32:
        notices.warning("%s does not fit in memory as float32, so it runs in bfloat16.", name)

    # The small files come first, so that a fault in one shows before the long download.
    settings = checkpoint.generation_settings
    if tokenizer is None:
        tokenizer = checkpoint.tokenizer()
    if not checkpoint.is_downloaded:
        notices.warning("Downloading %s: %.1f GB, once.", name, parameters * stored_size / 1e9)

    model: Model
    if is_llama and has_llama_tensors(checkpoint):
        model = read_llama(checkpoint, placement)
        if isinstance(BACKENDS[placement.kernel], TunedBackend):
            model.forward([0])  # Its layers compile now, and not inside the user's first timing.
    else:
        if is_llama:  # The weights turned out to need `transformers`.
            placement = place(parameters, device, dtype, kernel, tuned_bytes=4)
        model = adapt(read_with_transformers(checkpoint, placement), name, placement.kernel)
        reason = obstacle or "its weights are not the usual safetensors"
        _say_slower(name, reason, model.reads_trees)
    model.tokenizer = tokenizer
    set_endings(model, settings, checkpoint.config)
    _say_if_cut(model, checkpoint.config)
    return model


def _require_room(name: str, parameters: int, placement: Placement) -> None:
    if placement.fits(parameters):
        return
    needed = placement.bytes_needed(parameters)
    free = free_bytes(placement.device)
    raise MemoryError(
        f"{name} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
        "free. Close other programs and notebooks, or choose a smaller model"
    )


def _say_if_cut(model: Model, config: Any) -> None:
    full_length = full_context_length(config.get_text_config())
    if model.context_length < full_length:
        notices.warning(
            "%s has a context of %d tokens here, not %d: past that, its rotary frequencies change "
            "with the length of a pass, so guesses would change the text.",
            model.name,
            model.context_length,
            full_length,
        )


@cache  # So that it is said once.
def _say_slower(name: str, reason: str, reads_trees: bool) -> None:
    limit = "" if reads_trees else " It can verify chains, but no tree or batch."
    notices.warning(
        "%s runs in transformers, which is slower than our own pass, because %s.%s",
        name,
        reason,
        limit,
    )
