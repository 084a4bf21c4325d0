"""Sampling units: the components, or the parts of them, that are assigned to a split as a whole."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from splitkit.core.arrays import (
    BoolArray,
    HashArray,
    IntArray,
    SplitIndexArray,
    gather_items,
    iterate_chunks,
    process_chunks,
    sum_by_index,
)
from splitkit.core.seeding import RandomStream, compute_splitmix64, derive_seed
from splitkit.graph.components import ComponentLabels, compute_component_identities, count_by_label, find_components
from splitkit.graph.incidence import Incidence
from splitkit.graph.overlap import NO_SPLIT
from splitkit.keys.table_hashes import KEY_RANK_MASK, KEYLESS_BIT, LinkSource

# A unit's split is an index into the split names, or one of these codes.
UNASSIGNED = NO_SPLIT
EXCLUDED = 254  # it would link two splits
WARM = 253  # it is in test, and shares a value with train
TRAINING = 252  # it is in train or in a fold, which is yet to be chosen
SURPLUS = 251  # it exceeds the size that --train asks for
CODE_COUNT = 256


@dataclass
class SamplingUnits:
    labels: IntArray
    """The unit of each row."""
    sizes: IntArray
    sort_keys: HashArray
    """A random order of the units that depends only on their key values and the seed."""
    splits: SplitIndexArray
    keyless_rows: IntArray | None = None
    """The rows without a key value, if some other row has one."""

    def renumber_keyless_rows(self, class_hashes: HashArray | None, seed: int) -> None:
        """Give the unassigned rows without a key value sort keys that follow their rank among such rows, by class.

        The set of (class, sort key) pairs then does not depend on row order, so neither does the split of the rows
        that have a value.
        """
        assert self.keyless_rows is not None
        rows = self.keyless_rows[self.splits[self.labels[self.keyless_rows]] == UNASSIGNED]
        if class_hashes is not None:
            rows = rows[np.argsort(class_hashes[rows], kind="stable")]
        identities = compute_splitmix64(np.arange(len(rows))) | KEYLESS_BIT
        self.sort_keys[self.labels[rows]] = _convert_to_sort_keys(identities, seed)

    def get_row_splits(self) -> SplitIndexArray:
        return gather_items(self.splits, self.labels)

    def count_by_split(self) -> tuple[IntArray, IntArray]:
        """Count the rows and the units of each split index and code."""
        row_counts, unit_counts = np.zeros((2, CODE_COUNT), np.int64)
        for chunk in iterate_chunks(len(self.splits)):
            assigned = np.flatnonzero(self.splits[chunk] != UNASSIGNED)
            splits, sizes = self.splits[chunk].take(assigned), self.sizes[chunk].take(assigned)
            row_counts += sum_by_index(splits, sizes, CODE_COUNT)
            unit_counts += sum_by_index(splits, np.sign(sizes), CODE_COUNT)
        row_counts[UNASSIGNED] = len(self.labels) - row_counts.sum()
        unit_counts[UNASSIGNED] = np.count_nonzero(self.splits == UNASSIGNED)
        return row_counts, unit_counts

    def count_rows(self, unit_mask: BoolArray) -> int:
        chunks = iterate_chunks(len(unit_mask))
        return sum(int((self.sizes[chunk] * unit_mask[chunk]).sum(dtype=np.int64)) for chunk in chunks)

    def assign_units(self, unit_mask: BoolArray, split: int) -> Self:
        """Return a copy in which the units in `unit_mask` are in `split`."""
        # This branch-free selection is ten times as fast as assigning through a random mask.
        splits = self.splits ^ np.uint8(split)
        splits *= unit_mask
        splits ^= self.splits
        return replace(self, splits=splits)

    def move_rows(self, row_mask: BoolArray, split: int) -> Self:
        """Return a copy in which the rows in `row_mask` are in `split`. Those of each unit form a new unit."""
        rows = np.flatnonzero(row_mask)
        old_labels = self.labels.take(rows)
        moved_counts = count_by_label(old_labels, len(self.sizes))
        source_units = np.flatnonzero(moved_counts)
        labels = np.cumsum(moved_counts > 0, dtype=np.uint32).take(old_labels) - np.uint32(1)
        splits = np.full(len(source_units), split, np.uint8)
        new_units = SamplingUnits(labels, moved_counts[source_units], self.sort_keys[source_units], splits)
        return self._replace_rows(rows, new_units)

    def divide_units(self, row_mask: BoolArray, row_splits: SplitIndexArray, incidence: Incidence, seed: int) -> Self:
        """Return a copy in which the rows in `row_mask` are in `row_splits`, and are linked without the excluded ones.

        `row_splits` and `incidence` cover only the rows in `row_mask`.
        """
        remaining = incidence.mask_rows(row_splits != EXCLUDED)
        new_units = build_sampling_units(find_components(remaining), remaining, seed)
        new_units.splits[new_units.labels] = row_splits
        return self._replace_rows(np.flatnonzero(row_mask), new_units)

    def _replace_rows(self, rows: IntArray, new_units: SamplingUnits) -> Self:
        """Move `rows` into `new_units`, which are appended. A unit that loses all its rows becomes EXCLUDED."""
        labels, sizes = self.labels.copy(), self.sizes.copy()
        np.subtract.at(sizes, labels.take(rows), np.uint32(1))
        labels[rows] = new_units.labels + np.uint32(len(sizes))
        return replace(
            self,
            labels=labels,
            sizes=np.append(sizes, new_units.sizes),
            sort_keys=np.append(self.sort_keys, new_units.sort_keys),
            splits=np.append(np.where(sizes > 0, self.splits, np.uint8(EXCLUDED)), new_units.splits),
        )


def build_sampling_units(components: ComponentLabels, source: LinkSource, seed: int) -> SamplingUnits:
    """Make each component an unassigned unit."""
    identities = compute_component_identities(components, source)
    keyless_mask, keyless_rows = identities >= KEYLESS_BIT, None
    if keyless_mask.any() and not keyless_mask.all():
        keyless_rows = np.flatnonzero(gather_items(keyless_mask, components.labels))
    splits = np.full(len(identities), UNASSIGNED, np.uint8)
    sort_keys = _convert_to_sort_keys(identities, seed)
    return SamplingUnits(components.labels, components.sizes, sort_keys, splits, keyless_rows)


def _convert_to_sort_keys(identities: HashArray, seed: int) -> HashArray:
    """Hash `identities` in place. The key's rank only breaks ties, so that renaming a column changes nothing."""
    salt = derive_seed(seed, RandomStream.COMPONENT_ORDER)

    def convert_chunk(chunk: slice) -> None:
        key_ranks = identities[chunk] & KEY_RANK_MASK
        identities[chunk] = compute_splitmix64(identities[chunk] & ~KEY_RANK_MASK, salt) ^ key_ranks

    process_chunks(convert_chunk, len(identities))
    return identities
