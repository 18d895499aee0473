"""A GGUF file's settings, as the `transformers` configuration of the same model."""

import math
from typing import Any

from transformers import AutoConfig

from specbook.models.checkpoint import reading
from specbook.models.gguf_file import Header

ARCHITECTURES = ("llama", "qwen2", "qwen3")
"""Mistral and SmolLM2 are "llama" here."""
NOT_MODELS = {
    "adapter": "a LoRA adapter: merge it into its model with llama-export-lora",
    "mmproj": "an mmproj file, the part of a model that reads images: load the file beside it",
    "clip": "an mmproj file, the part of a model that reads images: load the file beside it",
    "imatrix": "an importance matrix, which holds no weights",
    "eagle3": "an EAGLE-3 head, and no whole model: name the head's original folder as a head",
    "dflash": "a DFlash head, and no whole model",
}
"""What else comes as GGUF, by its type or its architecture."""
IMPLEMENTED: dict[str, tuple[object, str]] = {
    "expert_count": (0, "is a mixture of experts"),
    "pooling_type": (0, "makes embeddings and not text"),
    "attention.causal": (True, "is not a causal model"),
    "attention.rope_pattern": (None, "rotates in only some layers"),
    "rope.dimension_sections": (None, "has positions for images"),
    "rope.scaling.attn_factor": (1, "scales its attention"),
    "rope.scaling.alpha": (0, "scales its positions by NTK"),
}
"""Settings that change the arithmetic: the only value that we run, and what any other means."""


class Settings:
    """Those settings of the file `name` that belong to its architecture."""

    def __init__(self, header: Header, name: str) -> None:
        self.name = name
        self.all = header.settings
        self.architecture = str(self.all.get("general.architecture"))

    def get(self, key: str, default: Any = None) -> Any:
        return self.all.get(f"{self.architecture}.{key}", default)

    def positive(self, key: str, default: float | None = None, kinds: Any = int) -> Any:
        value = self.get(key, default)
        if not (isinstance(value, kinds) and 0 < value < math.inf):
            raise ValueError(
                f"{self.name} needs a positive number as {self.architecture}.{key}, "
                f"not {value!r:.40}"
            )
        return value

    def refusal(self, fault: str) -> ValueError:
        return ValueError(
            f"{self.name} {fault}, which specbook cannot run from GGUF: load the original model"
        )


def gguf_config(header: Header, name: str) -> Any:
    """The configuration of the model in the file `name`, if our own pass can run it."""
    settings = Settings(header, name)
    _refuse_other_models(settings)
    layers = settings.positive("block_count")
    embedding = header.tensors.get("token_embd.weight")
    if embedding is None or len(embedding.shape) != 2 or layers > len(header.tensors):
        raise ValueError(f"{name} lacks the weights of its embedding or of its {layers} layers")

    heads = settings.positive("attention.head_count")
    kv_heads = settings.positive("attention.head_count_kv", heads)
    if heads % kv_heads:
        raise settings.refusal(f"shares {kv_heads} heads of keys among {heads} of queries")
    width = settings.positive("embedding_length")
    context = settings.positive("context_length")
    options = {
        "vocab_size": embedding.shape[0],
        "hidden_size": width,
        "intermediate_size": settings.positive("feed_forward_length"),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": _head_size(settings, width // heads),
        "max_position_embeddings": context,
        "rms_norm_eps": settings.positive("attention.layer_norm_rms_epsilon", kinds=float),
        "rope_parameters": _rope(settings),
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "bos_token_id": None,
        "eos_token_id": None,
    }

    model_type = settings.architecture
    if settings.get("attention.sliding_window"):
        window = settings.positive("attention.sliding_window")
        if model_type == "llama":
            model_type = "mistral"
            options["sliding_window"] = window
        elif window < context:  # A Qwen has it in only some layers, and the file does not say.
            raise settings.refusal("has a sliding window in unknown layers")
    with reading(name, "settings"):
        return AutoConfig.for_model(model_type, **options)


def _refuse_other_models(settings: Settings) -> None:
    for kind in (str(settings.all.get("general.type")), settings.architecture):
        if kind in NOT_MODELS:
            raise ValueError(f"{settings.name} is {NOT_MODELS[kind]}")
    if settings.architecture not in ARCHITECTURES:
        raise ValueError(
            f"{settings.name} has the architecture {settings.architecture!r:.40}, and specbook "
            f"reads only {', '.join(ARCHITECTURES)} from GGUF: load the original model"
        )
    for key, (implemented, fault) in IMPLEMENTED.items():
        if settings.get(key, implemented) != implemented:
            raise settings.refusal(fault)


def _head_size(settings: Settings, usual: int) -> int:
    size = settings.positive("attention.key_length", usual)
    if settings.get("attention.value_length", size) != size:
        raise settings.refusal("has keys and values of different sizes")
    if settings.get("rope.dimension_count", size) != size or size % 2:
        raise settings.refusal("rotates only part of each head")
    return size


def _rope(settings: Settings) -> dict[str, Any]:
    """Llama 3's scaling is not here, because it is stored as a tensor."""
    base = settings.positive("rope.freq_base", 10_000.0, kinds=float)
    scaling = settings.get("rope.scaling.type", "linear")
    if scaling not in ("none", "linear"):
        raise settings.refusal(f"scales its positions by {scaling!r:.40}")
    for key in ("rope.scaling.factor", "rope.scale_linear"):  # The second is in early files.
        if scaling == "linear" and settings.get(key):
            factor = settings.positive(key, kinds=float)
            return {"rope_type": "linear", "rope_theta": base, "factor": factor}
    return {"rope_type": "default", "rope_theta": base}
