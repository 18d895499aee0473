"""A checkpoint's own MTP layer. Wrong wiring would leave the text right, so the guesses are tested.

The oracles share no code with the package's reader. For DeepSeek-V3 and GLM it is the `MtpModel` of
`transformers`. For Qwen3.5, which that cannot load, it is the arithmetic written out below.
"""

import json
import logging

import pytest
import torch
import transformers
from safetensors.torch import load, load_file, save_file
from torch.nn import functional

import specbook as sb
from specbook.cli import main
from support import TINY, byte_tokenizer, tiny_module

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6]
DEPTH = 3
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
DEEPSEEK = EXPERTS | {"n_routed_experts": 4, "first_k_dense_replace": 1, "n_group": 1}
QWEN = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
QWEN_EXPERTS = QWEN | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
FAMILIES = {
    "deepseek_v3": DEEPSEEK
    | {
        "topk_group": 1,
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 8,
        "qk_nope_head_dim": 8,
        "qk_rope_head_dim": 4,
        "v_head_dim": 6,
    },
    "glm4_moe": DEEPSEEK | {"topk_group": 1, "head_dim": 8, "use_qk_norm": True},
    "qwen3_5_text": QWEN,
    "qwen3_5_moe_text": QWEN_EXPERTS,
    "qwen3_next": QWEN_EXPERTS,
}


def mtp_tensors(family, folder, settings):
    """A random MTP layer, under the names that `family` releases one with."""
    tiny_module(family, seed=1, **settings).save_pretrained(folder)
    donor = load_file(folder / "model.safetensors")
    is_qwen = family.startswith("qwen")
    block = "mtp.layers.0." if is_qwen else "model.layers.2."
    tensors = {}
    for name, tensor in donor.items():
        if ".layers.1." in name:
            tensors[block + name.partition(".layers.1.")[2]] = tensor.clone()

    width = TINY["hidden_size"]
    if is_qwen:
        norms = ["mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"]
        projection = "mtp.fc"
    else:
        norms = [f"{block}enorm", f"{block}hnorm", f"{block}shared_head.norm"]
        projection = f"{block}eh_proj"
        tensors[f"{block}embed_tokens.weight"] = donor["model.embed_tokens.weight"].clone()
        tensors[f"{block}shared_head.head.weight"] = donor["lm_head.weight"].clone()
    for norm in norms:
        tensors[f"{norm}.weight"] = 1 + 0.5 * torch.randn(width)
    tensors[f"{projection}.weight"] = 0.3 * torch.randn(width, 2 * width)
    return tensors


def add_tensors(folder, tensors):
    """A None removes a tensor."""
    file = folder / "model.safetensors"
    everything = load(file.read_bytes()) | tensors  # Windows cannot replace a mapped file.
    kept = {name: tensor.clone() for name, tensor in everything.items() if tensor is not None}
    save_file(kept, file, {"format": "pt"})


def released(family, folder, **settings):
    """The folder of a tiny model with an MTP layer."""
    settings = FAMILIES[family] | settings
    tensors = mtp_tensors(family, folder / "donor", settings)
    tiny_module(family, **settings).save_pretrained(folder / family)
    add_tensors(folder / family, tensors)
    return folder / family


def transformers_step(module):
    layers = pytest.importorskip("transformers.modeling_layers")
    if not hasattr(getattr(layers, "MtpModel", None), "forward_layer"):
        pytest.skip("this transformers cannot run one MTP layer alone")
    # It finds the layer by this pattern, which holds the real model's count of layers.
    module._keys_to_ignore_on_load_unexpected = [r"model\.layers\.2.*"]
    theirs = layers.MtpModel.from_pretrained(module)

    def step(states, tokens):
        positions = torch.arange(len(tokens))[None]
        return theirs.forward_layer(0, states[None], positions, None, torch.tensor([tokens]))[0]

    return step


def qwen_step(module):
    """Qwen3.5's MTP layer over a whole text, with no cache."""
    stored = load_file(f"{module.name_or_path}/model.safetensors")
    config = module.config.get_text_config()

    def times(name, x):
        return x @ stored[f"mtp.{name}.weight"].T

    def normed(name, x):
        unit = x / (x.square().mean(-1, keepdim=True) + config.rms_norm_eps).sqrt()
        return unit * (1 + stored[f"mtp.{name}.weight"])

    def turned(x):
        rope = config.rope_parameters
        pairs = int(config.head_dim * rope["partial_rotary_factor"]) // 2
        frequencies = rope["rope_theta"] ** -(torch.arange(pairs) / pairs)
        angles = torch.arange(len(x))[:, None, None] * frequencies
        points = torch.complex(x[..., :pairs], x[..., pairs : 2 * pairs]) * (1j * angles).exp()
        return torch.cat([points.real, points.imag, x[..., 2 * pairs :]], dim=-1)

    def attention(x):
        name = "layers.0.self_attn"
        heads = config.num_attention_heads
        queries, gates = times(f"{name}.q_proj", x).view(len(x), heads, -1).chunk(2, dim=-1)
        keys = times(f"{name}.k_proj", x).view(len(x), -1, config.head_dim)
        values = times(f"{name}.v_proj", x).view(len(x), -1, config.head_dim)
        queries = turned(normed(f"{name}.q_norm", queries))
        keys = turned(normed(f"{name}.k_norm", keys))
        by_head = [each.transpose(0, 1) for each in (queries, keys, values)]
        mixed = functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
        return times(f"{name}.o_proj", (mixed.transpose(0, 1) * gates.sigmoid()).flatten(1))

    def mlp(name, x):
        inner = functional.silu(times(f"{name}.gate_proj", x)) * times(f"{name}.up_proj", x)
        return times(f"{name}.down_proj", inner)

    def experts(name, x):
        shares, chosen = times(f"{name}.gate", x).softmax(-1).topk(config.num_experts_per_tok)
        shares = shares / shares.sum(-1, keepdim=True)
        total = times(f"{name}.shared_expert_gate", x).sigmoid() * mlp(f"{name}.shared_expert", x)
        for expert in range(config.num_experts):
            share = (shares * (chosen == expert)).sum(-1, keepdim=True)
            total = total + share * mlp(f"{name}.experts.{expert}", x)
        return total

    def step(states, tokens):
        embedded = module.get_input_embeddings()(torch.tensor(tokens))
        pair = [normed("pre_fc_norm_embedding", embedded), normed("pre_fc_norm_hidden", states)]
        x = times("fc", torch.cat(pair, dim=-1))
        x = x + attention(normed("layers.0.input_layernorm", x))
        last = experts if "mtp.layers.0.mlp.gate.weight" in stored else mlp
        x = x + last("layers.0.mlp", normed("layers.0.post_attention_layernorm", x))
        return normed("norm", x)

    return step


@torch.no_grad()
def wanted_guesses(module, step, text):
    """A chain after `text`: each state is paired with the token that follows it."""
    states = module(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states[-1][0]
    tokens = text[1:]
    for _ in range(DEPTH):
        guessed = step(states, tokens)[-1:]
        states = torch.cat([states, guessed])
        tokens = [*tokens, int(module.get_output_embeddings()(guessed).argmax())]
    return tokens[-DEPTH:]


def assert_guesses(target, module, step):
    result = sb.generate(target, PROMPT, sb.MTPDrafter.load(target, k=DEPTH), max_new_tokens=16)
    assert result.tokens == sb.generate(target, PROMPT, max_new_tokens=16).tokens
    written = 1
    full_rounds = [each for each in result.rounds[1:] if len(each.guesses) == DEPTH]
    assert len(full_rounds) >= 4
    for each in full_rounds:
        text = PROMPT + result.tokens[:written]
        assert list(each.guesses) == wanted_guesses(module, step, text)
        written += len(each.tokens)


@pytest.mark.parametrize("kernel", ["portable", "tuned"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_rounds_guesses_are_the_oracles(family, kernel, tmp_path):
    folder = released(family, tmp_path)
    module = transformers.AutoModelForCausalLM.from_pretrained(folder)
    step = qwen_step(module) if family.startswith("qwen") else transformers_step(module)
    assert_guesses(sb.load(folder, device="cpu", kernel=kernel), module, step)


def test_qwen_as_it_is_released_with_a_vision_tower_and_in_several_files(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "num_position_embeddings": 4}
    config = transformers.Qwen3_5Config(text_config=TINY | QWEN, vision_config=vision)
    folder = tmp_path / "qwen"
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(folder)
    add_tensors(folder, mtp_tensors("qwen3_5_text", tmp_path / "donor", QWEN))
    module = transformers.AutoModelForCausalLM.from_pretrained(folder)
    step = qwen_step(module)

    files = {"mtp.safetensors": {}, "rest.safetensors": {}}
    weight_map = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        weight_map[name] = "mtp.safetensors" if name.startswith("mtp") else "rest.safetensors"
        files[weight_map[name]][name] = tensor.clone()
    for file, tensors in files.items():
        save_file(tensors, folder / file, {"format": "pt"})
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").rename(tmp_path / "whole")

    assert_guesses(sb.load(folder, device="cpu"), module, step)
    assert_guesses(sb.load(module), module, step)  # A model object knows where it came from.


def test_auto_the_advisor_and_the_commands_find_it(tmp_path, capsys):
    folder = released("glm4_moe", tmp_path, vocab_size=256)
    byte_tokenizer().save_pretrained(folder)
    target = sb.load(folder, device="cpu")
    assert "MTPDrafter" in repr(sb.auto_drafter(target, repeatable=True))
    advice = sb.advise(target, ["One", "Two"], max_new_tokens=6)
    assert "mtp" in {each.method for each in advice.predictions}

    generate = ["generate", "Hi", "--target", str(folder), "--max-new-tokens", "6", "--drafter"]
    assert main([*generate, "none"]) == 0
    plain = capsys.readouterr().out
    assert main([*generate, "mtp"]) == 0
    assert capsys.readouterr().out == plain


def test_it_drafts_in_16_bits_and_only_beside_the_copy_that_it_was_read_for(tmp_path):
    folder = released("qwen3_5_text", tmp_path)
    narrow = sb.load(folder, device="cpu", dtype="bfloat16", kernel="portable")
    drafter = sb.MTPDrafter.load(narrow)
    assert sb.generate(narrow, PROMPT, drafter, max_new_tokens=8, temperature=1.0).drafted > 0
    with pytest.raises(ValueError, match="another"):
        sb.generate(sb.load(folder, device="cpu"), PROMPT, drafter)


def test_it_is_found_after_a_change_of_folder_and_read_only_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released("glm4_moe", tmp_path / "models")
    target = sb.load("models/glm4_moe", device="cpu")
    monkeypatch.chdir(tmp_path / "models")
    assert sb.MTPDrafter.load(target).head is sb.MTPDrafter.load(target, k=2).head


def test_a_fine_tune_that_dropped_the_layer_is_told_to_train_a_head(tmp_path):
    tiny_module("glm4_moe", **FAMILIES["glm4_moe"]).save_pretrained(tmp_path)
    target = sb.load(tmp_path, device="cpu")
    assert target.module.config.num_mtp_layers == 1
    with pytest.raises(ValueError, match=r"no MTP layer.*train-head"):
        sb.MTPDrafter.load(target)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"mtp.fc.weight": None}, "mtp.fc.weight"),
        ({"mtp.fc.weight": torch.ones(32, 32)}, "size mismatch"),
        ({"mtp.layers.0.mlp.up_proj.weight": None}, "missing.*up_proj"),
        ({"mtp.layers.0.mlp.up_proj.bias": torch.ones(48)}, "ignore.*up_proj.bias"),
    ],
)
def test_a_damaged_layer_is_refused_and_auto_says_why_it_goes_without(
    tensors, cause, tmp_path, caplog
):
    folder = released("qwen3_5_text", tmp_path)
    add_tensors(folder, tensors)
    target = sb.load(folder, device="cpu")
    with pytest.raises(ValueError, match=f"MTP layer.*{cause}"):
        sb.MTPDrafter.load(target)
    with caplog.at_level(logging.WARNING, "specbook"):
        assert "MTPDrafter" not in repr(sb.auto_drafter(target, repeatable=True))
    assert "MTP layer" in caplog.text
