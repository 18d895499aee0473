"""Prefix caching: a chat's next turn starts with all of the last one, so do not read that again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

from torch import Tensor

from specbook.core.cache import Cache


@dataclass
class Reading:
    """What a `network` has read of one text.

    A call may be interrupted anywhere. So at every moment, as far as both go, the chain in `cache`
    must be that of `tokens`. Either may run on past the other.

    Attributes:
        states: Lists that hold a vector for each token read, such as its hidden state. They are
            reused along with the cache.
    """

    network: object
    cache: Cache
    tokens: list[int] = field(default_factory=list)
    states: Sequence[list[Tensor]] = ()


class PrefixCache:
    """Pass one to several calls of `generate` or `stream`, and each reuses what the last one read.

    It holds one text, so each chat needs its own.

    Attributes:
        reused: How many tokens of the last call's prompt the target did not have to read.
    """

    def __init__(self) -> None:
        self.readings: dict[str, tuple[Reading, Hashable]] = {}
        self.reused = 0

    def resume(self, role: str, new: Reading, fingerprint: Hashable = None) -> int:
        """Start a `new` reading from the last one in this `role`, such as "target".

        Nothing is reused if the network's `fingerprint` has changed since. The old reading is
        copied, and never changed. Returns how many tokens the new one starts with.
        """
        old = self._last_reading(role, new.network, fingerprint)
        if old is None and role == "target":  # A head's reading was made from the old one's states.
            self.readings.clear()
        length = _reusable_length(old, new) if old else 0
        if old and length > 0:
            new.cache.copy_start(old.cache, length)
            for old_states, new_states in zip(old.states, new.states, strict=True):
                new_states.extend(old_states[:length])
        self.readings[role] = (new, fingerprint)
        return length

    def _last_reading(self, role: str, network: object, fingerprint: Hashable) -> Reading | None:
        """The last reading in this `role`, if these very weights made it."""
        if role not in self.readings:
            return None
        reading, old_fingerprint = self.readings[role]
        is_same = reading.network is network and old_fingerprint == fingerprint
        return reading if is_same else None

    def __repr__(self) -> str:
        if "target" not in self.readings:
            return "PrefixCache(0 tokens)"
        reading, _ = self.readings["target"]
        return f"PrefixCache({len(reading.tokens)} tokens)"


def _reusable_length(old: Reading, new: Reading) -> int:
    # Less one, since logits need a pass, and a head's slot holds the next token too.
    shared = max(shared_start([old.tokens, new.tokens]) - 1, 0)
    states_kept = [len(states) for states in old.states]
    length = min(shared, old.cache.trees[0].trunk, new.cache.capacity, *states_kept)
    if old.cache.recurrent:  # It can go on only from where its state was saved.
        return old.cache.recurrent.last_saved(length)
    return length


def shared_start(texts: Sequence[list[int]]) -> int:
    """How many tokens all of `texts` begin with."""
    return len(commonprefix(texts))  # noqa: RUF071 (these are no paths)
