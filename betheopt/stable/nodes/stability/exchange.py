"""A table's sets as arrays, and whether they are a matroid's bases."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Ints, Mask
from betheopt.foundations.progress import progress

_PAIRS_AT_ONCE = 2**22


class FailedExchange(NamedTuple):
    """Two sets of the table. No edge of `second` can replace `edge` in `first`."""

    first: tuple[Any, ...]
    second: tuple[Any, ...]
    edge: Any

    def __str__(self) -> str:
        return (
            f"its support is not a matroid, as no edge of {self.second} "
            f"can replace edge {self.edge} in {self.first}"
        )


def exchange_failure(bases: Mask) -> tuple[int, int, int] | None:
    """Rows A and B, and a position in A that no edge of B can replace; None for a matroid.

    The edges that complete A - a to a base form a cocircuit, which every base must meet.
    """
    if not bases.any():
        return None
    members, size = members_of(bases), bases.shape[1]
    rank, keys = members.shape[1], hashes(size)[members]
    rests = keys.sum(axis=1, keepdims=True) - keys
    _, firsts, labels = np.unique(rests.ravel(), return_index=True, return_inverse=True)
    cocircuits = np.zeros((len(firsts), size), dtype=bool)
    cocircuits[labels, members.ravel()] = True
    distinct = np.unique(cocircuits @ hashes(size), return_index=True)[1]
    avoidable = distinct[cocircuits[distinct].sum(axis=1) <= size - rank]
    columns, step = bases.T.astype(np.float32), _PAIRS_AT_ONCE // len(bases) + 1
    with progress("checking exchanges", "sets", total=len(avoidable)) as advance:
        for start in range(0, len(avoidable), step):
            overlaps = cocircuits[avoidable[start : start + step]].astype(np.float32) @ columns
            if overlaps.min() == 0:
                which, other = divmod(int(overlaps.argmin()), len(bases))
                row, place = divmod(int(firsts[avoidable[start + which]]), rank)
                return row, other, int(members[row, place])
            advance(len(overlaps))
    return None


def members_of(bases: Mask) -> Ints:
    """Each row's positions, in order."""
    return np.nonzero(bases)[1].reshape(len(bases), -1)


@lru_cache(maxsize=64)
def hashes(size: int) -> Ints:
    """A fixed random 64-bit number for each position. Their sums tell sets apart."""
    return np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
