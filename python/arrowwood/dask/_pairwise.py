"""A collective from messages between pairs of workers."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEW_BYTES = 1 << 16
"""Up to this size a message's cost is its delay, and halving it gains nothing."""


class Pairwise(abc.ABC):
    """In a sum, no worker receives three times its size, however many they are."""

    def __init__(self, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size
        self._core = 1 << (world_size.bit_length() - 1)

    @abc.abstractmethod
    def send(self, peer: int, payload: Any) -> None:
        """Does not wait. `payload` is a buffer that never changes."""

    @abc.abstractmethod
    def receive(self, peer: int) -> Any:
        """The next buffer that `peer` has sent."""

    def allreduce(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        # The workers past a power of two each have a partner act for them.
        partner = self.rank ^ self._core
        if self.rank >= self._core:
            return self._exchange(partner, values).copy()
        if partner >= self.world_size:
            return self._sum(values, 1)
        sums = self._sum(values + np.frombuffer(self.receive(partner), np.int64), 1)
        self.send(partner, sums)
        return sums

    def _exchange(self, peer: int, values: NDArray[np.int64]) -> NDArray[np.int64]:
        self.send(peer, values)
        return np.frombuffer(self.receive(peer), np.int64)

    def _sum(self, values: NDArray[np.int64], bit: int) -> NDArray[np.int64]:
        """Over the workers whose ranks differ from this one's only from `bit` up. A pair divides the work in two."""
        peer = self.rank ^ bit
        if bit == self._core:
            return values
        if values.nbytes <= _FEW_BYTES or 2 * bit == self._core:
            return self._sum(values + self._exchange(peer, values), 2 * bit)
        order = 1 if self.rank < peer else -1
        kept, given = np.array_split(values, 2)[::order]
        kept = self._sum(kept + self._exchange(peer, given), 2 * bit)
        return np.concatenate([kept, self._exchange(peer, kept)][::order])

    def allgather(self, own: bytes) -> list[bytes]:
        for step in range(1, self.world_size):
            self.send((self.rank + step) % self.world_size, own)
        return [own if peer == self.rank else bytes(self.receive(peer)) for peer in range(self.world_size)]

    def broadcast(self, own: bytes, root: int) -> bytes:
        """Down a binary tree."""
        place = (self.rank - root) % self.world_size
        if place:
            own = bytes(self.receive(((place - 1) // 2 + root) % self.world_size))
        for child in range(2 * place + 1, min(2 * place + 3, self.world_size)):
            self.send((child + root) % self.world_size, own)
        return own
