"""The connected components of the rows, where two rows are adjacent if they share a value or have similar ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from threading import Lock

import numpy as np

from splitkit.core.arrays import BoolArray, HashArray, IntArray, gather_items, iterate_chunks, take_unchecked
from splitkit.core.parallel import run_in_parallel
from splitkit.core.progress import report_progress
from splitkit.core.union_find import UnionFind
from splitkit.keys.table_hashes import LinkBatch, LinkSource
from splitkit.values.hashing import NULL_HASH


@dataclass(frozen=True)
class ComponentLabels:
    labels: IntArray
    """The component of each row. Components are numbered in the order of their first rows."""
    sizes: IntArray
    """The row count of each component."""


def find_components(source: LinkSource, links: Iterable[LinkBatch] | None = None) -> ComponentLabels:
    """Find the components by union-find. `links` replaces those of `source`, for a caller that also inspects them."""
    report_progress("Linking rows")
    union_find = UnionFind(source.row_count)
    for key_index, batches in groupby(source.iterate_links() if links is None else links, itemgetter(0)):
        # Until the first key is linked, every row is alone, which permits a faster union.
        is_first_union = key_index == 0 and source.is_first_key_dense
        merge = union_find.attach_singletons if is_first_union else union_find.merge_sets
        run_in_parallel(merge, (batch[1:] for batch in batches))
    labels, component_count = union_find.convert_to_labels()
    return ComponentLabels(labels, count_by_label(labels, component_count))


def count_by_label(labels: IntArray, label_count: int) -> IntArray:
    """Count the occurrences of each label as uint32, in half the memory of `np.bincount`."""
    counts = np.zeros(label_count, np.uint32)
    for chunk in iterate_chunks(len(labels)):
        np.add.at(counts, labels[chunk].astype(np.intp), np.uint32(1))
    return counts


def select_rows_by_label(labels: IntArray, label_count: int, selected_labels: list[int] | IntArray) -> BoolArray:
    """Return the mask of the rows whose label is among `selected_labels`."""
    is_selected = np.zeros(label_count, bool)
    is_selected[selected_labels] = True
    return gather_items(is_selected, labels)


def compute_component_identities(components: ComponentLabels, source: LinkSource) -> HashArray:
    """Return the smallest identity among the rows of each component."""
    minima = np.full(len(components.sizes), NULL_HASH)
    write_lock = Lock()

    def update_minima(labels: IntArray, identities: HashArray) -> None:
        # Reading is faster than `minimum.at`, needs no lock, and rules out most rows of a large component.
        smaller = np.flatnonzero(identities < take_unchecked(minima, labels))
        labels, identities = labels.take(smaller).astype(np.intp), identities.take(smaller)
        with write_lock:
            np.minimum.at(minima, labels, identities)

    def iterate_labelled_chunks() -> Iterator[tuple[IntArray, HashArray]]:
        start = 0
        for identities in source.iterate_identities():
            yield components.labels[start : start + len(identities)], identities
            start += len(identities)

    run_in_parallel(update_minima, iterate_labelled_chunks())
    return minima
