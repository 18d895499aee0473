"""Writing an EAGLE-3 head as the one folder that vLLM, SGLang and llama.cpp all read."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from specbook.core import Model
from specbook.files import last_name, write_whole
from specbook.heads.eagle3 import Eagle3Head
from specbook.heads.head import Head
from specbook.heads.identity import Identity
from specbook.heads.published import IDENTITY, NAMES, qkv_factors


def check_exportable(head: Head) -> Eagle3Head:
    if not isinstance(head, Eagle3Head):
        raise ValueError(
            f"no engine loads a {head.kind} head of ours: train one with --kind eagle3"
        )
    if not head.is_ours():
        raise ValueError(f"no engine has the code of your class {type(head).__name__}")
    return head


def check_folder(folder: Path) -> None:
    is_empty = folder.is_dir() and not any(folder.iterdir())
    if folder.exists() and not is_empty:
        raise ValueError(f"{folder} already exists: move it, or name another folder")


@torch.no_grad()
def export_head(head: Head, target: Model, folder: Path, dtype: torch.dtype) -> None:
    """Write all of `folder` or none of it, with weights in `dtype`."""
    head = check_exportable(head)
    head.identity.require(Identity.of(target), "the head")
    check_folder(folder)
    target.check_taps(head.taps)
    config = _config(head, target.layers_to_tap(), target.context_length)
    config["dtype"] = str(dtype).removeprefix("torch.")
    config["torch_dtype"] = config["dtype"]  # Where transformers 4 looks for it.
    tensors = {}
    for name, weight in _weights(head, target).items():
        tensors[f"{name}.weight"] = weight.to("cpu", dtype, copy=True)
    everything = torch.arange(target.vocab_size)
    if not torch.equal(head.vocabulary, everything):
        tensors["d2t"] = head.vocabulary - everything[: len(head.vocabulary)]
        tensors["t2d"] = torch.isin(everything, head.vocabulary)

    identity = replace(head.identity, name=last_name(head.identity.name))
    metadata = {"format": "pt", IDENTITY: identity.to_json()}
    config_text = json.dumps(config, indent=2) + "\n"

    folder = folder.resolve()  # A link to an empty folder stays a link.
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        written = Path(scratch, "head")
        written.mkdir()
        write_whole(written / "config.json", config_text.encode())
        write_whole(written / "model.safetensors", save(tensors, metadata))
        if folder.exists():
            folder.rmdir()
        written.rename(folder)


def _weights(head: Eagle3Head, target: Model) -> dict[str, Tensor]:
    """Under their published names. The embedding is left out, since engines lend the target's."""
    wiring = head.wiring
    ours = head.state_dict()
    weights = {}
    ours["output_norm.gain"] = head.output_norm.gain * head.output_norm.scale
    ours["qkv.weight"] = head.qkv.weight / qkv_factors(wiring).to(head.qkv.weight.device)
    if wiring.norm_before_fusion:
        weights["input_norm"] = head.tap_scale
    elif wiring.norm_each_tap:
        for tap, gain in enumerate(head.tap_scale.chunk(len(head.taps))):
            weights[f"fc_norm.{tap}"] = gain
    else:
        ours["fusion.weight"] = head.fusion.weight * head.tap_scale
    kv_rows = wiring.kv_heads * wiring.head_size
    query_rows = wiring.heads * wiring.head_size
    for name, theirs in NAMES.items():
        if name == "qkv.weight":
            parts = ours[name].split([query_rows, kv_rows, kv_rows])
        else:
            parts = ours[name].chunk(len(theirs))
        weights.update(zip(theirs, parts, strict=True))
    weights["lm_head"], *bias = head.output_layer(target).parameters()
    if bias:
        raise ValueError(f"the output layer of {target.name} has a bias, which no engine would add")
    return weights


def _config(head: Eagle3Head, target_layers: int, context_length: int) -> dict[str, Any]:
    wiring = head.wiring
    config: dict[str, Any] = {
        "architectures": ["LlamaForCausalLMEagle3"],  # The one name that all three know.
        "model_type": "llama",
        "num_hidden_layers": 1,
        "hidden_size": head.identity.width,
        "intermediate_size": wiring.inner,
        "num_attention_heads": wiring.heads,
        "num_key_value_heads": wiring.kv_heads,
        "head_dim": wiring.head_size,
        "hidden_act": "silu",
        "rms_norm_eps": wiring.epsilon,
        "rope_parameters": wiring.rope,
        "rope_theta": wiring.rope["rope_theta"],  # Where transformers 4 looks for it.
        "max_position_embeddings": context_length,
        "vocab_size": head.identity.vocab_size,
        "draft_vocab_size": len(head.vocabulary),
        "tie_word_embeddings": False,  # Or SGLang would take the embedding for `lm_head`.
        "norm_before_fc": wiring.norm_before_fusion,
        "norm_before_residual": wiring.norm_before_residual,
    }
    if wiring.norm_each_tap:
        config["fc_norm"] = True
    if wiring.norm_output:
        config["norm_output"] = True
    if wiring.window:
        config["sliding_window"] = wiring.window
        config["layer_types"] = ["sliding_attention"]
    if wiring.taps != [2, target_layers // 2, target_layers - 3]:
        config["eagle_aux_hidden_state_layer_ids"] = wiring.taps
        config["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": [n - 1 for n in wiring.taps]}
    return config
