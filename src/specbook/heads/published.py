"""EAGLE-3 heads as serving engines store them: a `config.json` and Llama's names for the weights.

There are two layouts. The flat one is a Llama's configuration with a few more fields. The one from
the `speculators` library nests Llama's fields under `transformer_layer_config`.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from specbook.core import Model
from specbook.core.arguments import whole_number
from specbook.heads.eagle3 import Eagle3Head, Wiring, usual_taps
from specbook.heads.identity import Identity, probe_tokens
from specbook.models.families import ROPE_TYPES, head_size, rotary, why_not_ours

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
IMPLEMENTED = {
    "use_aux_hidden_state": True,
    "use_input_layernorm_in_first_layer": True,
    "use_mtp_layernorm": False,
    "use_aux_norm": False,
    "bias": False,
    "parallel_drafting": False,
    "parallel_draft_step": 1,
}
"""Options that change the arithmetic, each with the only value that `Eagle3Head` implements."""
LLAMA_LAYERS = ("llama", "mistral", "qwen2")
"""Some heads carry their target's label. Qwen2's biases, if there are any, show in the weights."""
TAP_FIELDS = {
    "eagle_aux_hidden_state_layer_ids": 0,
    "aux_hidden_state_layer_ids": 0,
    "eagle_config.eagle_aux_hidden_state_layer_ids": 1,
    "target_layer_ids": 1,
    "eagle_config.layer_ids": 0,
}
"""Where the taps may be listed, and what to add to each. We name the layer that a state enters,
and some fields name the layer that it leaves."""
UNUSED = ("verifier_lm_head.weight", "verifier_norm.weight")
IDENTITY = "specbook_target"
"""The key under which an exported head's metadata says what it was trained for."""
USUAL_DEPTH = 3


def is_published(source: str | Path) -> bool:
    path = Path(source).expanduser()
    could_be_a_hub_id = not path.exists() and path.suffix != ".safetensors"
    return path.is_dir() or could_be_a_hub_id


def read_published(source: str | Path, target: Model) -> Eagle3Head:
    from specbook.models.checkpoint import Checkpoint  # Late, because it imports transformers.

    checkpoint = Checkpoint(source)
    config = checkpoint.settings
    identity = Identity.of(target)
    try:
        wiring = _wiring(config, identity, usual_taps(target))
        tensors, metadata = _tensors(checkpoint)
        embedding = tensors.pop("embed_tokens.weight", None)
        _check_target(config, metadata, embedding, target, identity)
        return _assemble(tensors, wiring, identity)
    except KeyError as error:
        raise ValueError(f"{checkpoint.name} is not an EAGLE-3 head: it has no {error}") from error
    except Exception as error:  # A damaged or foreign file fails in many libraries.
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{checkpoint.name} cannot draft for {target.name}: {cause:.300}"
        ) from error


def _wiring(config: dict[str, Any], target: Identity, usual: tuple[int, ...]) -> dict[str, Any]:
    if "draft_vocab_size" not in config and "eagle3" not in str(config).lower():
        raise KeyError("draft_vocab_size")
    layer = config.get("transformer_layer_config", config)
    nested = config.get("eagle_config") or {}  # Where SGLang keeps its options.
    options = config | nested

    _require(config, "speculators_model_type", "eagle3")
    _require(layer, "model_type", *LLAMA_LAYERS)
    _require(layer, "num_hidden_layers", 1)
    _require(config, "target_hidden_size", layer["hidden_size"])
    _require(config, "logit_scale", 1)
    for name, value in IMPLEMENTED.items():
        _require(options, name, value)
    width = layer["hidden_size"]
    vocab_size = layer["vocab_size"]
    if width != target.width or vocab_size != target.vocab_size:
        raise ValueError(
            f"it is for another target, with a width of {width} and {vocab_size} tokens"
        )

    llama = _as_llama(layer)
    return {
        "taps": _named_taps(config, nested) or list(usual),
        "heads": llama.num_attention_heads,
        "kv_heads": llama.num_key_value_heads,
        "head_size": head_size(llama),
        "inner": llama.intermediate_size,
        "rope": llama.rope_parameters,
        "epsilon": llama.rms_norm_eps,
        "norm_before_fusion": bool(options.get("norm_before_fc")),
        "norm_each_tap": bool(options.get("fc_norm")),
        "norm_output": bool(options.get("norm_output")),
        "window": _window(layer),
        "norm_before_residual": bool(options.get("norm_before_residual")),
    }


def _require(fields: dict[str, Any], name: str, *implemented: object) -> None:
    value = fields.get(name)
    if value is not None and value not in implemented:
        raise ValueError(f"it sets {name} to {value}, which specbook lacks")


def _as_llama(layer: dict[str, Any]) -> Any:
    """The `LlamaConfig` of the head's layer, less its window, if `Eagle3Head` can run that."""
    from transformers import LlamaConfig

    left_out = ("model_type", "architectures", "auto_map", "sliding_window", "layer_types")
    fields = {}
    for name, value in layer.items():
        if value is not None and name not in left_out:
            fields[name] = value
    llama = LlamaConfig(**fields)
    obstacle = why_not_ours(llama, rope_types=(*ROPE_TYPES, "yarn"))
    if obstacle:
        raise ValueError(f"{obstacle}, which specbook lacks")
    return llama


def _window(layer: dict[str, Any]) -> int | None:
    # A window is often copied from the target's configuration, with the switch that turns it off.
    is_on_by_default = layer.get("model_type") != "qwen2"
    is_switched_on = layer.get("use_sliding_window", is_on_by_default)
    layer_types = layer.get("layer_types") or ["sliding_attention"]
    window = layer.get("sliding_window")
    if window is None or not is_switched_on or layer_types[0] == "full_attention":
        return None
    return whole_number("sliding_window", window, at_least=1)


def qkv_factors(wiring: Wiring) -> Tensor:
    """[rows of qkv, 1]. YaRN enlarges queries and keys, and our head has that in its weights."""
    _, factor = rotary(wiring.rope, wiring.head_size)
    turned = (wiring.heads + wiring.kv_heads) * wiring.head_size
    values = wiring.kv_heads * wiring.head_size
    return torch.tensor([factor] * turned + [1.0] * values)[:, None]


def _named_taps(config: dict[str, Any], nested: dict[str, Any]) -> list[int] | None:
    """The layers that the head's taps enter, or None if it leaves them to the engine."""
    fields = config | {f"eagle_config.{name}": value for name, value in nested.items()}
    for name, offset in TAP_FIELDS.items():
        if fields.get(name):
            return sorted(int(layer) + offset for layer in fields[name])
    for name, value in fields.items():
        if name.endswith("layer_ids") and value:
            raise ValueError(f"it lists layers under {name}, which specbook cannot read")
    return None


def _tensors(checkpoint: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The weights under the flat layout's names, and their files' metadata."""
    stored = {name: checkpoint.read(name) for name in checkpoint.tensors}
    metadata: dict[str, str] = {}
    for file in checkpoint.fetch_weights():
        if file.suffix == ".safetensors":
            with safe_open(file, "pt") as opened:
                metadata |= opened.metadata() or {}
        else:
            stored |= torch.load(file, map_location="cpu", weights_only=True)

    tensors = {}
    for name, tensor in stored.items():
        is_plain = tensor.is_floating_point() and tensor.itemsize > 1
        if name.endswith("weight") and not is_plain:
            raise ValueError(f"it is quantised ({name} is stored as {tensor.dtype})")
        flat_name = name.removeprefix("model.").replace("layers.0.", LAYER)
        if flat_name not in UNUSED:
            tensors[flat_name] = tensor
    return tensors, metadata


def _check_target(
    config: dict[str, Any],
    metadata: dict[str, str],
    embedding: Tensor | None,
    target: Model,
    identity: Identity,
) -> None:
    """Refuse a head for another model of the same shape, by the best evidence that it has."""
    speculators = config.get("speculators_config") or {}
    verifier = speculators.get("verifier") or {}
    named = verifier.get("name_or_path")
    if IDENTITY in metadata:
        Identity.from_json(metadata[IDENTITY]).require(identity, "it")
    elif embedding is not None:
        if not identity.has_embeddings(embedding[probe_tokens(target)].float()):
            raise ValueError(
                f"its embed_tokens are not the target's. It is for {named or 'another model'}, "
                "or it trained embeddings of its own, which specbook lacks"
            )
    elif named and "/" in target.name:  # Only a Hub id is a name to go by.
        theirs = Path(named).name.lower()
        ours = Path(target.name).name.lower()
        if theirs != ours:
            raise ValueError(f"it is for another target, {named}")


def _take_vocabulary(tensors: dict[str, Tensor], vocab_size: int) -> Tensor:
    """[draft_vocab]: the target's id for each of the head's. The maps leave `tensors`."""
    offsets = tensors.pop("d2t", None)  # What to add to a draft id to get the target's.
    is_kept = tensors.pop("t2d", None)  # For each of the target's ids, whether the head has it.
    output = tensors.get("lm_head.weight")
    if offsets is not None:
        vocabulary = torch.arange(len(offsets)) + offsets.long()
    elif output is None or len(output) == vocab_size:
        vocabulary = torch.arange(vocab_size)
    elif is_kept is not None and is_kept.count_nonzero() == len(output):
        vocabulary = is_kept.nonzero().flatten()
    else:
        raise ValueError(
            f"it has {len(output)} tokens to the target's {vocab_size}, and no d2t to say which"
        )
    known = vocabulary[(vocabulary >= 0) & (vocabulary < vocab_size)]
    if len(known.unique()) < len(vocabulary):
        raise ValueError("its d2t does not lead to distinct ids of the target")
    return vocabulary


def _assemble(tensors: dict[str, Tensor], sizes: dict[str, Any], identity: Identity) -> Eagle3Head:
    wiring = Wiring(**sizes, own_output="lm_head.weight" in tensors)
    vocabulary = _take_vocabulary(tensors, identity.vocab_size)

    names = dict(NAMES)
    if wiring.own_output:
        names["own_output.weight"] = ["lm_head"]
    if wiring.norm_before_fusion:
        names["tap_scale"] = ["input_norm"]
    elif wiring.norm_each_tap:
        names["tap_scale"] = [f"fc_norm.{tap}" for tap in range(len(wiring.taps))]
    weights = {"vocabulary": vocabulary, "tap_scale": torch.ones(len(wiring.taps) * identity.width)}
    for ours, theirs in names.items():
        parts = [tensors.pop(f"{name}.weight") for name in theirs]
        weights[ours] = torch.cat(parts).float()
    if tensors:
        raise ValueError(f"it has the weight {min(tensors)}, which specbook lacks")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError("some of its weights are not finite")

    with torch.device("meta"):
        head = Eagle3Head(identity, vocabulary, USUAL_DEPTH, wiring)
    weights["output_norm.gain"] /= head.output_norm.scale
    weights["qkv.weight"] *= qkv_factors(wiring)
    head.load_state_dict(weights, assign=True)
    return head.requires_grad_(False)
