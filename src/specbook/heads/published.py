"""EAGLE-3 heads as serving engines store them: a `config.json` and Llama's names for the weights.

There are two layouts. The flat one is a Llama's configuration with a few more fields. The one from
the `speculators` library nests Llama's fields under `transformer_layer_config`.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from specbook.core import Model
from specbook.heads.eagle3 import Eagle3Head, Wiring
from specbook.heads.identity import WEIGHT_ROUNDING, Identity, distance, probe_tokens
from specbook.models.families import head_size, why_not_ours
from specbook.models.llama import usual_taps

LAYER = "midlayer."
NAMES = {
    "fusion.weight": ["fc"],
    "embedding_norm.gain": [f"{LAYER}input_layernorm"],
    "fused_norm.gain": [f"{LAYER}hidden_norm"],
    "qkv.weight": [f"{LAYER}self_attn.{part}_proj" for part in "qkv"],
    "attention_out.weight": [f"{LAYER}self_attn.o_proj"],
    "mlp_norm.gain": [f"{LAYER}post_attention_layernorm"],
    "gate_up.weight": [f"{LAYER}mlp.gate_proj", f"{LAYER}mlp.up_proj"],
    "down.weight": [f"{LAYER}mlp.down_proj"],
    "output_norm.gain": ["norm"],
}
"""Each of our weights, and the published ones that are stacked in it."""
LACKING = ("fc_norm", "use_aux_norm", "norm_output", "bias", "parallel_drafting")
UNUSED = ("t2d", "verifier_lm_head.weight", "verifier_norm.weight")
IDENTITY = "specbook_target"
"""The key under which an exported head's metadata says what it was trained for."""
USUAL_DEPTH = 3


def is_published(source: str | Path) -> bool:
    path = Path(source).expanduser()
    return path.is_dir() or not (path.exists() or path.suffix == ".safetensors")


def read_published(source: str | Path, target: Model) -> Eagle3Head:
    from specbook.models.checkpoint import Checkpoint  # Late, because it imports transformers.

    checkpoint, identity = Checkpoint(source), Identity.of(target)
    try:
        config = json.loads(checkpoint.file("config.json").read_bytes())  # type: ignore[union-attr]
        wiring = _wiring(config, identity, usual_taps(target))
        tensors, metadata = _tensors(checkpoint)
        _check_target(config, metadata, tensors.pop("embed_tokens.weight", None), target, identity)
        return _assemble(tensors, wiring, identity)
    except KeyError as error:
        raise ValueError(f"{checkpoint.name} is not an EAGLE-3 head: it has no {error}") from error
    except Exception as error:  # A damaged or foreign file fails in many libraries.
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{checkpoint.name} cannot draft for {target.name}: {cause:.300}"
        ) from error


def _wiring(config: dict[str, Any], target: Identity, taps: tuple[int, ...]) -> dict[str, Any]:
    from transformers import LlamaConfig

    layer = config.get("transformer_layer_config", config)
    nested = config.get("eagle_config") or {}  # Where SGLang keeps its options.
    options = config | nested
    if "draft_vocab_size" not in config and "eagle3" not in str(config).lower():
        raise KeyError("draft_vocab_size")
    usual = {
        "speculators_model_type": (config.get("speculators_model_type"), "eagle3"),
        "model_type": (layer.get("model_type"), "llama"),
        "num_hidden_layers": (layer.get("num_hidden_layers"), 1),
        "target_hidden_size": (config.get("target_hidden_size"), layer["hidden_size"]),
        "logit_scale": (config.get("logit_scale"), 1),
        "use_aux_hidden_state": (options.get("use_aux_hidden_state"), True),
    } | {name: (options.get(name), False) for name in LACKING}
    for name, (value, implemented) in usual.items():
        if value not in (None, implemented):
            raise ValueError(f"it sets {name} to {value}, which specbook lacks")
    if (sizes := (layer["hidden_size"], layer["vocab_size"])) != (target.width, target.vocab_size):
        raise ValueError(
            f"it is for another target, with a width of {sizes[0]} and {sizes[1]} tokens"
        )
    llama = LlamaConfig(**layer | {"architectures": None, "auto_map": None})
    if obstacle := why_not_ours(llama):
        raise ValueError(f"{obstacle}, which specbook lacks")

    # SGLang names the layer that a state leaves, and the others the layer that it enters.
    leaving = [n + 1 for n in nested.get("eagle_aux_hidden_state_layer_ids") or ()]
    return {
        "taps": sorted(map(int, config.get("eagle_aux_hidden_state_layer_ids") or leaving or taps)),
        "heads": llama.num_attention_heads,
        "kv_heads": llama.num_key_value_heads,
        "head_size": head_size(llama),
        "inner": llama.intermediate_size,
        "rope": llama.rope_parameters,
        "epsilon": llama.rms_norm_eps,
        "norm_before_fusion": bool(options.get("norm_before_fc")),
        "norm_before_residual": bool(config.get("norm_before_residual")),
    }


def _tensors(checkpoint: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The weights under the flat layout's names, and their file's metadata."""
    if checkpoint.tensors:
        stored = {name: checkpoint.read(name) for name in checkpoint.tensors}
        with safe_open(next(iter(checkpoint.tensors.values())).file, "pt") as file:
            metadata = file.metadata() or {}
    elif pickled := checkpoint.file("pytorch_model.bin"):
        stored, metadata = torch.load(pickled, map_location="cpu", weights_only=True), {}
    else:
        raise KeyError("model.safetensors")
    flat = {n.removeprefix("model.").replace("layers.0.", LAYER): t for n, t in stored.items()}
    return {name: tensor for name, tensor in flat.items() if name not in UNUSED}, metadata


def _check_target(
    config: dict[str, Any],
    metadata: dict[str, str],
    embedding: Tensor | None,
    target: Model,
    identity: Identity,
) -> None:
    """Refuse a head for another model of the same shape, by the best evidence that it has."""
    named = ((config.get("speculators_config") or {}).get("verifier") or {}).get("name_or_path")
    if IDENTITY in metadata:
        Identity.from_json(metadata[IDENTITY]).require(identity, "it")
    elif embedding is not None:
        if distance(embedding[probe_tokens(target)].float(), identity.embedded) > WEIGHT_ROUNDING:
            raise ValueError(
                f"its embed_tokens are not the target's. It is for {named or 'another model'}, "
                "or it trained embeddings of its own, which specbook lacks"
            )
    elif (
        named and "/" in target.name and Path(named).name.lower() != Path(target.name).name.lower()
    ):
        raise ValueError(f"it is for another target, {named}")


def _assemble(tensors: dict[str, Tensor], sizes: dict[str, Any], identity: Identity) -> Eagle3Head:
    wiring = Wiring(**sizes, own_output="lm_head.weight" in tensors)
    # `d2t` holds what to add to a draft id to get the target's.
    count = len(tensors["lm_head.weight"]) if wiring.own_output else identity.vocab_size
    offsets = tensors.pop("d2t", torch.zeros(count)).long()
    vocabulary = torch.arange(len(offsets)) + offsets
    known = vocabulary[(vocabulary >= 0) & (vocabulary < identity.vocab_size)]
    if len(known.unique()) < len(vocabulary):
        raise ValueError("its d2t does not lead to distinct ids of the target")

    names = NAMES | {"own_output.weight": ["lm_head"]} if wiring.own_output else dict(NAMES)
    weights = {"vocabulary": vocabulary, "tap_scale": torch.ones(len(wiring.taps) * identity.width)}
    if wiring.norm_before_fusion:
        names["tap_scale"] = ["input_norm"]
    for ours, theirs in names.items():
        weights[ours] = torch.cat([tensors.pop(f"{name}.weight") for name in theirs]).float()
    if tensors:
        raise ValueError(f"it has the weight {min(tensors)}, which specbook lacks")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError("some of its weights are not finite")
    with torch.device("meta"):
        head = Eagle3Head(identity, vocabulary, USUAL_DEPTH, wiring)
    weights["output_norm.gain"] /= head.output_norm.scale
    head.load_state_dict(weights, assign=True)
    return head.requires_grad_(False)
