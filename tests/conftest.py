import pytest
import torch
from hypothesis import settings

import specbook as sb
from specbook.profiles import SMALL
from support import byte_tokenizer, saved, tiny_module

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """A machine that only lends its GPU may lack what the other tests import, such as Jupyter."""
    is_a_test_file = collection_path.name.startswith("test_")
    is_elsewhere = collection_path.name == "book" or (
        is_a_test_file and collection_path.parent.name not in ("cuda", "verify")
    )
    return (config.option.markexpr == "gpu" and is_elsewhere) or None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """A folder with a small random Llama in bfloat16, and its float32 oracle."""
    folder = tmp_path_factory.mktemp("llama")
    return folder, saved(tiny_module(), folder)


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    """The folders of a small target that reads text, and of a noisy copy to draft for it."""
    folders = tmp_path_factory.mktemp("target"), tmp_path_factory.mktemp("draft")
    module = tiny_module(vocab_size=256, max_position_embeddings=1024)
    for folder in folders:
        module = saved(module, folder)
        byte_tokenizer().save_pretrained(folder)
        with torch.no_grad():
            module.lm_head.weight += 0.1 * torch.randn_like(module.lm_head.weight)
    return folders


@pytest.fixture(scope="session")
def smol():
    return sb.load(SMALL.id, device="cpu")
