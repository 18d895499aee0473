"""Logits processors, and which of them a draft may consult.

A processor may keep state, as a grammar's automaton does. To show it a guess that is later dropped
would spoil that state. So a draft consults only those that are known to keep none.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

LogitsProcessor = Callable[[Tensor, Tensor], Tensor]
"""From a text's ids [1, length] and its logits [1, vocab] to new logits, as in `transformers`."""

TRANSFORMERS = "transformers.generation.logits_process"
KNOWN_STATELESS = {
    "EpsilonLogitsWarper",
    "EtaLogitsWarper",
    "ExponentialDecayLengthPenalty",
    "ForcedBOSTokenLogitsProcessor",
    "ForcedEOSTokenLogitsProcessor",
    "InfNanRemoveLogitsProcessor",
    "LogitNormalization",
    "MinLengthLogitsProcessor",
    "MinNewTokensLengthLogitsProcessor",
    "MinPLogitsWarper",
    "NoBadWordsLogitsProcessor",
    "NoRepeatNGramLogitsProcessor",
    "RepetitionPenaltyLogitsProcessor",
    "SequenceBiasLogitsProcessor",
    "SuppressTokensAtBeginLogitsProcessor",
    "SuppressTokensLogitsProcessor",
    "TemperatureLogitsWarper",
    "TopKLogitsWarper",
    "TopPLogitsWarper",
    "TypicalLogitsWarper",
}
"""The classes of `transformers` that answer from their arguments alone."""


@dataclass(frozen=True)
class Stateless:
    """Declares that a logits `processor` answers from its arguments alone.

    Drafts then obey it too, which keeps their guesses useful, and a batch's rows can share it.
    """

    processor: LogitsProcessor

    def __post_init__(self) -> None:
        if not callable(self.processor):
            raise ValueError("processor must be a function of (input_ids, scores)")

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.processor(input_ids, scores)


def is_stateless(processor: LogitsProcessor) -> bool:
    kind = type(processor)  # The very class, because a subclass may add state.
    is_known = kind.__module__ == TRANSFORMERS and kind.__name__ in KNOWN_STATELESS
    return is_known or kind is Stateless


def unused_copy(processor: LogitsProcessor) -> LogitsProcessor:
    """A copy of `processor` with a state of its own, for one text among several."""
    if is_stateless(processor):
        return processor
    # Guidance holds a whole model, which the copies can share.
    attributes = getattr(processor, "__dict__", {}).values()
    shared = {id(each): each for each in attributes if isinstance(each, nn.Module)}
    try:
        return copy.deepcopy(processor, shared)
    except (TypeError, RuntimeError) as error:
        raise ValueError(
            f"each text needs its own copy of the logits processor {type(processor).__name__}, "
            "and it cannot be copied: make one for each prompt, and call generate"
        ) from error
