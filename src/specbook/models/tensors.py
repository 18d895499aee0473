"""Whether a checkpoint's tensors are the ones that a pass reads: none missing, none ignored."""

from collections.abc import Collection, Iterable

from specbook.models.checkpoint import Checkpoint
from specbook.models.llama_weights import OUTPUT, llama_shapes

PLAIN_DTYPES = ("F16", "BF16", "F32", "F64")
LEFTOVERS = (
    "inv_freq",
    "cos_cached",
    "sin_cached",
    "embed_positions",
    "position_ids",
    "causal_mask",
    "masked_bias",
    ".attn.bias",
    ".attention.bias",
    "_extra_state",
)
"""Tables of positions, causal masks and trainers' notes. Some files hold them, and nobody needs
to read them."""


def has_llama_tensors(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint holds each tensor that `Llama` needs, and none that it should not."""
    stored = checkpoint.tensors
    has_output = OUTPUT in stored or not checkpoint.config.tie_word_embeddings
    needed = llama_shapes(checkpoint.config, has_output)
    for name, shape in needed.items():
        if name not in stored or stored[name].shape != shape:
            return False
    unread = stored.keys() - needed.keys()
    return not quantised_tensors(checkpoint) and not ignored_tensors(unread, {*needed, OUTPUT})


def quantised_tensors(checkpoint: Checkpoint) -> list[str]:
    """The weights that are stored as integers or tiny floats, which mean nothing without scales."""
    names = []
    for name, tensor in checkpoint.tensors.items():
        # Integers are also masks and tables of ids, so only a weight's count.
        is_numbers = "weight" in name or tensor.dtype.startswith("F")
        if is_numbers and tensor.dtype not in PLAIN_DTYPES:
            names.append(name)
    return names


def ignored_tensors(unread: Iterable[str], read: Collection[str]) -> list[str]:
    """Those of the `unread` tensors that belong to the same network as the ones that are `read`.

    A scale, a bias or a norm inside it would change the text. A network beside it, such as a vision
    tower, a reward head or an MTP layer, would not.
    """
    modules: set[tuple[str, ...]] = set()
    for name in read:
        parts = name.split(".")
        modules.update(tuple(parts[:depth]) for depth in range(len(parts)))

    ignored = []
    for name in sorted(unread):
        parts = name.split(".")
        depth = max(depth for depth in range(len(parts)) if tuple(parts[:depth]) in modules)
        owner = parts[:depth]  # The innermost module that the pass has.
        is_in_a_layer = any(part.isdigit() for part in owner)
        is_beside_a_weight = ".".join([*owner, "weight"]) in read
        is_a_norm = "norm" in parts[depth]
        if (is_in_a_layer or is_beside_a_weight or is_a_norm) and not name.endswith(LEFTOVERS):
            ignored.append(name)
    return ignored
