"""First weights for an EAGLE-3 head, solved for by least squares where chance would be too slow.

Published heads learn from billions of tokens. With a million, a head that starts from random
weights spends them on learning to find its own input, and never learns to copy. So we wire in three
habits, and training refines them:

- Most attention heads look at their own position, and bring in the next token's embedding.
- What they add to the fused vector makes the best linear guess at the target's next state.
- The rest look for the last two tokens earlier in the text, and bring in what followed them there.
  Such a head is called an *induction head*.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from specbook.core import Model
from specbook.heads.texts import Texts

TURNING_SHARE = 5 / 16
"""The share of a head's pairs that rotary positions turn too fast for matching at a distance."""
SELF_MATCH = 1.2
COPY_MATCH = 1.5
"""Queries and keys are this large, so that a match scores about ten above the rest."""
FAINT = 0.3
"""What starts out wrong must start out faint, or training tears it down and does not mend it."""
STATE_SIZE = 2.0
STATE_RIDGE = 0.05
NAMING_TOKENS = 32_768
TOKENS_AT_ONCE = 4096
"""The taps of so many tokens are widened to float32 at a time, since all would be gigabytes."""


@torch.no_grad()
def warm_start(head: Any, target: Model, texts: Texts, start: int) -> None:
    """Set the weights of a new `Eagle3Head`, on the CPU, from `texts` past their first tokens."""
    texts = Texts(*(part[:, start:] for part in texts if part is not None))
    assert texts.taps is not None
    few = max(NAMING_TOKENS // texts.tokens.shape[1], 1)
    taps = texts.taps[:few].float()
    head.tap_scale.copy_((taps.square().mean((0, 1)) + 1e-12).rsqrt())
    for layer in (head.qkv, head.attention_out, head.down):
        layer.weight.mul_(FAINT)

    # Embeddings share a large mean, and vary most in a few directions. `even` undoes both.
    known = _embedded(target, head.vocabulary)  # [draft_vocab, width]
    centred = known - known.mean(0)
    spreads, axes = torch.linalg.eigh(centred.T @ centred / len(known))
    whitening = (axes / (spreads + 1e-3).sqrt()).flip(1)  # The widest spread comes first.
    even = least_squares(known, centred @ whitening, ridge=1e-4)  # [width, width]

    heads = head.wiring.heads
    selves = heads - heads // 3
    _wire_self_heads(head, even, selves)
    _fit_next_state(head, target, texts, even[: selves * head.wiring.head_size])
    if selves < heads and head.wiring.head_size >= 4:
        # An example needs a token before it and a token after it.
        taps = (taps[:, 1:-1] * head.tap_scale).flatten(0, 1)
        tokens = texts.tokens[:few]
        _wire_induction_heads(head, target, tokens, taps, known, even, range(selves, heads))


def _wire_self_heads(head: Any, even: Tensor, count: int) -> None:
    """The first habit, for the first `count` attention heads. A vector matches itself best."""
    width = len(even)
    size = head.wiring.head_size
    queries, keys, values = _attention_weights(head)
    directions = even[: count * size]
    mixed = (_rotation(count * size) @ directions).view(count, size, width)
    queries[:count, :, :width] += SELF_MATCH * mixed
    keys[:count, :, :width] += SELF_MATCH * mixed
    values[:count, :, :width] += directions.view(count, size, width)


def _fit_next_state(head: Any, target: Model, texts: Texts, directions: Tensor) -> None:
    """The second habit. The self heads read the embedding along `directions` [values, width]."""
    assert texts.taps is not None
    rows = max(TOKENS_AT_ONCE // texts.tokens.shape[1], 1)
    scale = STATE_SIZE / texts.hidden[:rows].float().square().mean().sqrt()
    sizes = [len(head.tap_scale), len(directions)]
    gram = torch.zeros(sum(sizes), sum(sizes))
    products = torch.zeros(sum(sizes), head.identity.width)
    for first in range(0, len(texts.tokens), rows):
        some = slice(first, first + rows)
        taps = texts.taps[some, :-1].flatten(0, 1) * head.tap_scale
        following = _embedded(target, texts.tokens[some, 1:].flatten())
        inputs = torch.cat([taps, following @ directions.T], dim=1)
        next_state = texts.hidden[some, 1:].flatten(0, 1).float() * scale
        gram.addmm_(inputs.T, inputs)
        products.addmm_(inputs.T, next_state)

    from_taps, from_values = _solved(gram, products, STATE_RIDGE).split(sizes, dim=1)
    head.fusion.weight.mul_(FAINT**2).add_(from_taps)
    head.attention_out.weight[:, : len(directions)] = from_values


def _wire_induction_heads(
    head: Any,
    target: Model,
    tokens: Tensor,
    taps: Tensor,
    known: Tensor,
    even: Tensor,
    heads: range,
) -> None:
    """The third habit, for these attention `heads`. `tokens` is [texts, positions]."""
    width = len(even)
    size = head.wiring.head_size
    queries, keys, values = _attention_weights(head)

    # A token's *name* is a short vector, kept in the parts of a head that hardly turn.
    half = size // 2
    still = torch.tensor([n for n in range(size) if n % half >= TURNING_SHARE * size / 2])
    long = 7 * len(still) // 11  # 28 of a usual head's 44, for the later token of the two.
    short = len(still) - long
    usable = even[size // 16 :]  # Without the few widest directions.
    leading = usable[: 5 * size // 2]  # A name is a random mix of these.
    naming = _rotation(len(leading))[:long] @ leading  # [long, width]

    def fit_name(named: Tensor, length: int) -> Tensor:
        """The matrix [length, 3 * width] that reads the names of these tokens from the taps."""
        named = named.flatten()
        weights = named.bincount()[named] ** -0.5  # Rare tokens count too.
        wanted = _normed(_embedded(target, named) @ naming.T)[:, :length]
        return least_squares(taps, wanted, weights)

    # We give the first numbers of the fused vector over to the name of the token at that position
    # and, more briefly, of the one before it.
    this_name = fit_name(tokens[:, 1:-1], long)
    earlier_name = fit_name(tokens[:, :-2], short)
    head.fusion.weight[: len(still)] = torch.cat([this_name, earlier_name])
    head.attention_out.weight[: len(still)] = 0
    head.output_norm.gain[: len(still)] = FAINT
    fused_size = float((taps @ head.fusion.weight.T).square().mean().sqrt())  # The norm divides it.

    # The query names the next token and this one. A key names its own token and the one before.
    # So they match where the next token stood before, and the value there is what followed it.
    next_name = least_squares(known, _normed(known @ naming.T), ridge=1e-4)
    output_rows, _ = target.output_rows(head.vocabulary)
    outputs = _normed(output_rows.cpu().float())
    for count, number in enumerate(heads):
        queries[number, still[:long], :width] += COPY_MATCH * next_name
        queries[number, still[long:], width + torch.arange(short)] += COPY_MATCH * fused_size
        keys[number, still, width + torch.arange(len(still))] += COPY_MATCH * fused_size

        # Each of these heads carries its own part of that token's embedding to the output.
        part = usable[count * size : (count + 1) * size]
        values[number, :, :width] += part
        writing = FAINT * least_squares(known @ part.T, outputs - outputs.mean(0))
        writing[: len(still)] = 0
        head.attention_out.weight[:, number * size : (number + 1) * size] = writing


def _attention_weights(head: Any) -> tuple[Tensor, ...]:
    """Queries, keys and values, each [heads, head_size, 2 * width]: embedding, and then state."""
    return head.qkv.weight.view(3, head.wiring.heads, head.wiring.head_size, -1).unbind()


def _embedded(target: Model, tokens: Tensor) -> Tensor:
    """The normed embeddings [tokens, width] of `tokens` [tokens], on the CPU."""
    embedded = target.embed(tokens[None].to(target.device))[0]
    return _normed(embedded.float().cpu())


def least_squares(
    inputs: Tensor, wanted: Tensor, weights: Tensor | None = None, ridge: float = 0.01
) -> Tensor:
    """The matrix [outputs, inputs] that best maps each of `inputs` to its row of `wanted`."""
    weighted = inputs if weights is None else inputs * weights[:, None]
    return _solved(weighted.T @ inputs, weighted.T @ wanted, ridge)


def _solved(gram: Tensor, products: Tensor, ridge: float) -> Tensor:
    """Least squares, from its sums: `gram` [inputs, inputs] and `products` [inputs, outputs]."""
    gram.diagonal().add_(ridge * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, products).T


def _normed(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:])


def _rotation(size: int) -> Tensor:
    return torch.linalg.qr(torch.randn(size, size)).Q
