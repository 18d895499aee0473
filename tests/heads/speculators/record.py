"""Saves some tiny random heads with `speculators` 0.9.0, and the logits that its own model gives.

It needs an older transformers than specbook does, so run it in an environment of its own.
"""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
import transformers
from safetensors.torch import save_file

# Only its data pipeline uses these.
for unused in ("speculators.train.data", "datasets", "hs_connectors"):
    sys.modules.setdefault(unused, MagicMock(__spec__=MagicMock()))

from speculators.config import SpeculatorsConfig, VerifierConfig  # noqa: E402
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig  # noqa: E402
from speculators.proposals.greedy import GreedyTokenProposalConfig  # noqa: E402

HERE = Path(__file__).parent
SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
SCALED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 10.0,
    "factor": 32.0,
    "original_max_position_embeddings": 64,
}
HEADS = {
    "plain": ({}, {}),
    "normed": (
        {"num_key_value_heads": 2, "head_dim": 8, "rms_norm_eps": 0.01, "rope_parameters": SCALED},
        {
            "norm_before_residual": True,
            "norm_before_fc": True,
            "eagle_aux_hidden_state_layer_ids": [0, 1, 5],
        },
    ),
    # What its trainer writes when it is given no option.
    "default": (
        {"sliding_window": 2048, "use_sliding_window": True, "layer_types": ["sliding_attention"]},
        {"norm_before_residual": True, "norm_before_fc": True, "norm_output": True},
    ),
    "windowed": ({"sliding_window": 4, "layer_types": ["sliding_attention"]}, {}),
    "yarn": ({"head_dim": 8, "rope_parameters": YARN}, {"fc_norm": True}),
}

torch.manual_seed(0)
config = transformers.LlamaConfig(**SIZES, num_hidden_layers=7, initializer_range=0.3)
target = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
target.save_pretrained(HERE / "target")
tokens = torch.randint(32, (1, 14))
states = target(tokens, output_hidden_states=True).hidden_states
recorded = {"tokens": tokens[0]}

for name, (layer, options) in HEADS.items():
    layer = {"head_dim": 4, "attn_implementation": "eager"} | layer
    head = Eagle3DraftModel(
        Eagle3SpeculatorConfig(
            transformer_layer_config=transformers.LlamaConfig(
                **SIZES, **layer, num_hidden_layers=1
            ),
            draft_vocab_size=20,
            speculators_config=SpeculatorsConfig(
                algorithm="eagle3",
                proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=3)],
                default_proposal_method="greedy",
                verifier=VerifierConfig(
                    name_or_path="tiny/target", architectures=["LlamaForCausalLM"]
                ),
            ),
            **options,
        )
    ).requires_grad_(False)
    for weight in head.parameters():
        weight.normal_(mean=weight.ndim == 1, std=0.3)
    head.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
    kept = torch.randperm(32)[:20].sort().values
    head.d2t, head.t2d = kept - torch.arange(20), torch.isin(torch.arange(32), kept)
    head.save_pretrained(HERE / name)
    for code in (HERE / name).glob("*.py"):
        code.unlink()

    steps = []
    head.lm_head.register_forward_hook(lambda _, __, logits, steps=steps: steps.append(logits[0]))
    taps = torch.cat(
        [states[n] for n in options.get("eagle_aux_hidden_state_layer_ids", (2, 3, 4))], -1
    )
    head(taps[:, :-1], tokens[:, 1:], torch.zeros_like(tokens[:, 1:]), ttt_steps=3)
    recorded |= {f"{name}.logits": torch.stack(steps), f"{name}.vocabulary": kept}
save_file(recorded, HERE / "recorded.safetensors")
