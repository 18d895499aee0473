"""A model's files, on the Hugging Face Hub or in a folder. Weights are fetched only when asked for.

It knows file names and formats, and no architecture. `transformers` is only ever shown a folder, so
it never goes to the Hub itself. A model that is one file is in `gguf_checkpoint.py`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors import safe_open
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from specbook.models.families import rope_frequencies
from specbook.models.gguf_source import means_one_file
from specbook.models.hub import Folder, Snapshot, in_one_line

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In the order in which `transformers` prefers them. An index names the files of the weights."""
VOCABULARY_FILES = (
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)
"""What a tokenizer is built from, if it has no tokenizer.json."""
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
UNAPPLIED = {
    "adapter_config.json": "it is a LoRA or another adapter: merge it with peft's "
    "merge_and_unload and save that, or pass the peft model itself to sb.load",
    "hf_quant_config.json": "its weights are quantised for another engine: load the original model",
}
"""Files that change a model's output. To load its weights without them would give a wrong text."""


class StoredTensor(NamedTuple):
    """`dtype` is safetensors' name for it, such as "BF16"."""

    file: Path
    shape: list[int]
    dtype: str


class Checkpoint:
    """The files of the model `source`: a Hub id such as "openai-community/gpt2", or a folder."""

    def __init__(self, source: str | Path) -> None:
        self.source = str(source)
        path = Path(source).expanduser()
        if means_one_file(source):
            raise ValueError(
                f"{path.name} is one file, and this needs a Hub id or a folder. Only specbook's "
                "own pass reads GGUF"
            )
        if source and path.is_dir():
            self.name = path.resolve().name
            self.files = Folder(path)
        else:
            self.name = self.source
            self.files = Snapshot(self.name)
        self.folder = self.files.path
        for file, problem in UNAPPLIED.items():
            if file in self.files.names:
                raise ValueError(f"{self.name} has {file}, so {problem}")
        has_weights = any(name.endswith((".safetensors", ".bin")) for name in self.files.names)
        if not has_weights and self.files.gguf_files():
            raise ValueError(
                f"{self.name} holds only GGUF files, so add a slash and the name of one: "
                f"{self.files.gguf_files()}"
            )
        if "config.json" not in self.files.names:
            raise ValueError(f"{self.source!r} holds no model: it has no config.json")
        self.files.fetch(["config.json"])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """config.json as it is written, without the defaults that `config` fills in."""
        with reading(self.name, "config.json"):
            return dict(json.loads((self.folder / "config.json").read_bytes()))

    @cached_property
    def config(self) -> Any:
        model_type = self.settings.get("model_type")
        if model_type not in transformers.CONFIG_MAPPING:
            raise ValueError(
                f"{self.name} has the model_type {model_type!r}, which transformers "
                f"{transformers.__version__} does not know"
            )
        with reading(self.name, "config.json"):
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        config.name_or_path = self.source  # `AutoTokenizer` knows some models by their Hub id.
        return config

    @property
    def auto_class(self) -> Any:
        """The class of `transformers` that builds this model."""
        if type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        # Given no image, a vision model is the text model inside it.
        if type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForImageTextToText
        raise ValueError(f"{self.name} ({self.config.model_type}) is not a causal language model")

    @cached_property
    def parameters(self) -> int:
        """How many weights the model has, counted without downloading or allocating them."""
        auto_class = self.auto_class
        with reading(self.name, "config.json"), torch.device("meta"):
            skeleton = auto_class.from_config(self.config, trust_remote_code=False)
        return skeleton.num_parameters()

    @property
    def stored_dtype(self) -> torch.dtype:
        """The precision of the weights on disk, according to the configuration."""
        return self.config.dtype or self.config.get_text_config().dtype or torch.float32

    @property
    def tuned_bytes(self) -> float:
        """The memory for a weight under the tuned kernel, on our own pass."""
        return min(self.stored_dtype.itemsize, 4)

    @property
    def is_quantised(self) -> bool:
        """According to the configuration."""
        configs = (self.config, self.config.get_text_config())
        return any(getattr(config, "quantization_config", None) for config in configs)

    @property
    def frequencies(self) -> Tensor:
        """[head_size / 2]: how far each pair of a head turns for each position."""
        return rope_frequencies(self.config)

    @cached_property
    def main_file(self) -> str:
        """The name of the file of weights, or of their index. A model may have several formats."""
        named = self.settings.get("transformers_weights")
        choices = [named] if named else WEIGHT_FILES
        name = self.files.first_of(choices)
        if name is None:
            raise ValueError(f"{self.name} could not be read: it has no {choices[0]}")
        return name

    @property
    def is_downloaded(self) -> bool:
        """Whether the weights are on this machine already."""
        return (self.folder / self.main_file).exists()

    def fetch_weights(self) -> list[Path]:
        """The files that hold the weights, downloaded if need be."""
        names = [self.main_file]
        self.files.fetch(names)
        if self.main_file.endswith(".index.json"):
            with reading(self.name, self.main_file):
                index = json.loads((self.folder / self.main_file).read_bytes())
                names = sorted(set(index["weight_map"].values()))
            self.files.fetch(names)
        return [self.folder / name for name in names]

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """Every tensor, by name. Downloads the weights. Empty if they are not safetensors."""
        tensors = {}
        for file in self.fetch_weights():
            if file.suffix != ".safetensors":
                continue
            with reading(self.name, file.name), safe_open(file, "pt") as stored:
                for name in stored.keys():  # noqa: SIM118 (not a dict)
                    header = stored.get_slice(name)
                    tensors[name] = StoredTensor(file, header.get_shape(), header.get_dtype())
        return tensors

    def read(self, name: str) -> Tensor:
        """The tensor `name`, mapped from its file."""
        # Opened anew each time: a file left open would keep every page read in memory.
        with safe_open(self.tensors[name].file, "pt") as stored:
            return stored.get_tensor(name)

    def tokenizer(self) -> Any:
        """The model's tokenizer, or None if it has none."""
        if self.files.first_of(["tokenizer.json", *VOCABULARY_FILES]) is None:
            return None
        self.files.fetch(TOKENIZER_FILES)
        if "tokenizer.json" not in self.files.names:
            self.files.fetch([*VOCABULARY_FILES, "merges.txt"])
        config = self.config
        with reading(self.name, "tokenizer"):
            return AutoTokenizer.from_pretrained(
                self.folder, config=config, trust_remote_code=False
            )

    @cached_property
    def generation_settings(self) -> Any:
        """As `transformers` finds them: in their own file, or else at any level of config.json."""
        self.files.fetch(["generation_config.json"])
        with reading(self.name, "generation settings"):
            if "generation_config.json" in self.files.names:
                return GenerationConfig.from_pretrained(self.folder)
            return GenerationConfig.from_model_config(dict(self.settings))


@contextmanager
def reading(name: str, part: str) -> Iterator[None]:
    """A damaged or foreign file fails in many libraries. Say whose it is, in one line."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise ValueError(f"the {part} of {name} could not be read: {in_one_line(error)}") from error
