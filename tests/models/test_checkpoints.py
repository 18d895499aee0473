"""Each folder is read as the model that it holds, or is refused in a line that names the cause."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import specbook as sb
from specbook.models.llama import Llama
from support import TINY, byte_tokenizer, greedy, oracle_logits, tiny_module

PROMPT = [1, 5, 9, 3]
DOWN = "model.layers.1.mlp.down_proj.weight"
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 8,
}
on_both_passes = pytest.mark.parametrize("model_type", ["llama", "gemma"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my-model"


def save(module, folder, tensors=(), **settings):
    """Save `module`, with further `tensors` and `settings`."""
    module.save_pretrained(folder)
    weights = folder / "model.safetensors"
    stored = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    save_file(stored | dict(tensors), weights, {"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | settings))


def load(folder):
    return sb.load(folder, kernel="portable")


def assert_is_refused(folder, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        load(folder)
    message = str(caught.value)
    assert folder.name in message
    assert "\n" not in message
    assert len(message) < 300


def seeing_module(**text_settings):
    text = TINY | {"model_type": "llama"} | text_settings
    config = transformers.LlavaConfig(text_config=text, vision_config=VISION, image_token_id=999)
    torch.manual_seed(0)
    return transformers.LlavaForConditionalGeneration(config).eval()


@on_both_passes
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.float8_e5m2])
def test_quantised_weights_are_not_read_as_plain_numbers(dtype, model_type, folder):
    save(tiny_module(model_type, head_dim=8), folder, {DOWN: torch.ones(32, 48).to(dtype)})
    assert_is_refused(folder, "quantised.*down_proj")


def test_a_method_of_quantising_that_transformers_would_skip_is_refused(folder):
    save(tiny_module(), folder, quantization_config={"quant_method": "homemade"})
    assert_is_refused(folder, "quantised.*homemade")


def test_scales_that_transformers_knows_are_applied(folder):
    module = tiny_module()
    tensors = {}
    for name, weight in module.state_dict().items():
        if name.endswith("_proj.weight"):
            tensors[name] = (weight * 64).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale_inv"] = torch.full([1, 1], 1 / 64)
            weight.copy_(tensors[name].float() / 64)
    save(module, folder, tensors, quantization_config={"quant_method": "fp8"})
    logits = sb.load(folder, kernel="portable", device="cpu").forward(PROMPT).logits
    torch.testing.assert_close(logits, oracle_logits(module, PROMPT), atol=1e-3, rtol=0)


@on_both_passes
@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.mlp.up_proj.weight_scale",
        "model.layers.0.self_attn.o_proj.bias",
        "model.layers.1.self_attn.q_norm.weight",
        "model.layers.1.mlp.up_proj.lora_A.weight",
        "model.embedding_norm.weight",
        "model.norm.bias",
        "lm_head.bias",
    ],
)
def test_a_weight_that_the_pass_would_ignore_is_refused(name, model_type, folder):
    module = tiny_module(model_type, head_dim=8, tie_word_embeddings=True)
    save(module, folder, {name: torch.ones(32)})
    assert_is_refused(folder, f"would ignore, such as {name}")


def test_an_ignored_weight_is_found_without_the_base_models_prefix(folder):
    module = tiny_module("gpt2")
    save(module.transformer, folder, {"h.0.attn.c_attn.weight_scale": torch.ones(1)})
    assert_is_refused(folder, "weight_scale")


@on_both_passes
def test_tables_and_other_networks_in_the_file_do_no_harm(model_type, folder):
    module = tiny_module(model_type, head_dim=8)
    names = [
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.2.eh_proj.weight",
        "mtp.layers.0.input_layernorm.weight",
        "v_head.summary.weight",
    ]
    save(module, folder, {name: torch.ones(4) for name in names})
    model = load(folder)
    assert isinstance(model, Llama) == (model_type == "llama")
    assert sb.generate(model, PROMPT, max_new_tokens=8).tokens == greedy(module, PROMPT, 8)


def test_a_text_model_inside_a_vision_model(folder):
    module = seeing_module()
    save(module, folder)
    model = load(folder)
    result = sb.generate(model, PROMPT, sb.ModelDrafter(model, width=[2, 2]), max_new_tokens=12)
    assert result.tokens == greedy(module, PROMPT, 12)


@pytest.mark.parametrize(
    ("outer", "inner", "ends"), [([4, 6], 9, (4, 6)), (None, 9, (9,)), (None, None, ())]
)
def test_end_tokens_come_from_either_level_of_the_configuration(outer, inner, ends, folder):
    save(seeing_module(eos_token_id=inner), folder, eos_token_id=outer)
    (folder / "generation_config.json").unlink()
    assert load(folder).eos_token_ids == ends


def test_a_special_end_token_on_the_wrapper_counts_beside_the_generation_settings(folder):
    save(seeing_module(vocab_size=257, eos_token_id=9), folder, eos_token_id=256)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<end of turn>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert load(folder).eos_token_ids == (9, 256)


def test_the_default_end_token_of_a_class_ends_no_text(folder):
    save(tiny_module(), folder)
    (folder / "generation_config.json").unlink()
    settings = json.loads((folder / "config.json").read_bytes())
    del settings["eos_token_id"]
    (folder / "config.json").write_text(json.dumps(settings))
    assert load(folder).eos_token_ids == ()


def test_the_weights_are_those_that_the_configuration_names(folder):
    module = tiny_module(seed=1)
    save(tiny_module(), folder, transformers_weights="tuned.safetensors")
    save_file(module.state_dict(), folder / "tuned.safetensors")
    assert sb.generate(load(folder), PROMPT, max_new_tokens=8).tokens == greedy(module, PROMPT, 8)


@pytest.mark.parametrize(
    ("model_type", "cause"), [("vit", "not a causal language model"), ("novel", "does not know")]
)
def test_another_kind_of_model_is_named(model_type, cause, folder):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert_is_refused(folder, cause)


@pytest.mark.parametrize("file", ["generation_config.json", "tokenizer.json"])
def test_a_damaged_file_is_not_taken_for_an_absent_one(file, folder):
    save(tiny_module(), folder)
    (folder / file).write_text('{"')
    assert_is_refused(folder, "could not be read")
