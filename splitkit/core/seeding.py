"""Seeded pseudo-random numbers. They do not use NumPy's generators, whose output can change between versions."""

from enum import IntEnum

import numpy as np

from splitkit.core.arrays import HashArray, IntArray, iterate_chunks


class RandomStream(IntEnum):
    """The steps that derive a seed from the seed of a split. Changing a value changes users' splits."""

    COMPONENT_ORDER = 0
    HOLD_OUT = 1
    TRAIN_SUBSAMPLE = 2
    FOLDS = 3
    GRAPH_CUT = 4
    ROW_ORDER = 5


def compute_splitmix64(values: IntArray, salt: int = 0) -> HashArray:
    """Hash `values` with SplitMix64, which is a bijection on uint64 for each `salt`. All randomness comes from here."""
    hashes: HashArray = values.astype(np.uint64)
    for state in (hashes[chunk] for chunk in iterate_chunks(len(hashes))):
        state += np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
        state ^= state >> np.uint64(31)
    return hashes


def derive_seed(seed: int, stream: int) -> int:
    """Derive a seed from `seed` that is independent of those for other values of `stream`."""
    return int(compute_splitmix64(compute_splitmix64(np.array([seed % 2**64], np.uint64)), stream)[0])
