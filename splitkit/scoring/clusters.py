"""The dependence between scored rows, as clusters: rows in different clusters count as independent.

Without keys, each row is independent. With keys, the clusters are the components. If crossed keys, such as user and
film, chain the rows into a giant component, each key has its own clustering instead (multi-way clustering).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splitkit.core.arrays import (
    AnyArray,
    BoolArray,
    Float64Array,
    HashArray,
    IntArray,
    find_run_starts,
    gather_items,
    iterate_chunks,
    sort_pairs,
)
from splitkit.core.seeding import compute_splitmix64, derive_seed
from splitkit.graph.components import find_components
from splitkit.graph.incidence import build_incidence
from splitkit.graph.shared_values import build_shared_value_graph
from splitkit.keys.key_hashes import KeyHashes
from splitkit.keys.table_hashes import TableHashes
from splitkit.results.score_report import DependenceModel
from splitkit.sampling.units import build_sampling_units

# A sample with fewer effective clusters needs the small-sample methods.
MIN_LARGE_SAMPLE_CLUSTER_COUNT = 50
# A key with fewer effective clusters, such as a patient's sex, gives no useful interval.
MIN_MULTIWAY_CLUSTER_COUNT = 3
# Merging clusters loses too much information if it divides their effective count by this ratio or more.
MIN_COLLAPSE_RATIO = 2
# With more components, the bootstrap resamples random buckets of them. That adds about 1% of noise to a standard error.
MAX_BUCKET_COUNT = 4096
BUCKET_STREAM = 1


def compute_effective_count(sizes: AnyArray) -> float:
    """Compute Kish's effective sample size: the number of equal `sizes` that would give as precise a mean."""
    return float(sizes.sum()) ** 2 / float(np.square(sizes, dtype=np.float64).sum())


@dataclass(frozen=True)
class RowClustering:
    """Memberships of rows in clusters. Each row has one, or several if a key gives it several values."""

    labels: IntArray
    """The cluster index of each membership."""
    sizes: IntArray
    member_rows: IntArray | None = None
    """The row index of each membership, ascending. None if there is one membership per row, in row order."""

    @classmethod
    def from_components(cls, hashes: TableHashes) -> RowClustering:
        components = find_components(hashes)
        return cls(components.labels, components.sizes)

    @cached_property
    def effective_count(self) -> float:
        return compute_effective_count(self.sizes)

    @property
    def has_giant(self) -> bool:
        """Whether the largest cluster contributes at least half of the sum of squared sizes."""
        largest_fraction = float(self.sizes.max()) / len(self.labels)
        return largest_fraction**2 * self.effective_count >= 0.5

    def is_collapsed_by(self, merged: RowClustering) -> bool:
        """Return whether `merged`, a coarser clustering of the same rows, has far fewer effective clusters."""
        return self.effective_count >= MIN_COLLAPSE_RATIO * merged.effective_count

    def sum_by_cluster(self, row_values: AnyArray) -> Float64Array:
        return np.asarray(np.bincount(self.labels, self._expand_to_members(row_values), len(self.sizes)), np.float64)

    def count_clusters_by_class(self, class_codes: IntArray, class_count: int) -> IntArray:
        """Count the clusters in which each class occurs. `class_codes` has one item per row."""
        pair_classes, _ = sort_pairs(self._expand_to_members(class_codes), self.labels, distinct=True)
        return np.bincount(pair_classes, minlength=class_count)

    def _expand_to_members(self, row_values: AnyArray) -> AnyArray:
        return row_values if self.member_rows is None else row_values[self.member_rows]


@dataclass(frozen=True)
class MultiwayClustering:
    """The separate clusterings of crossed keys. Two rows are dependent only if they share a cluster in one of them."""

    clusterings: dict[str, RowClustering]
    """Indexed by the comma-separated names of their keys."""
    intersections: RowClustering
    """The sets of rows that have all their clusters in common."""
    overcounts: IntArray
    """For each intersection, the number of clusters that contain it, minus one."""


@dataclass(frozen=True)
class ClusteredSample:
    """The dependence structure of the scored rows: those of the whole table, or of one slice."""

    row_count: int
    seed: int
    components: RowClustering | None = None
    """None without keys."""
    sort_keys: HashArray | None = None
    """A random order of the components, which does not depend on the order of the rows."""
    multiway: MultiwayClustering | None = None

    @classmethod
    def from_hashes(cls, hashes: TableHashes, seed: int) -> ClusteredSample:
        if not hashes.keys:
            return cls(hashes.row_count, seed)
        units = build_sampling_units(find_components(hashes), hashes, seed)
        components = RowClustering(units.labels, units.sizes)
        return cls(hashes.row_count, seed, components, units.sort_keys, _find_multiway_clustering(hashes, components))

    def select_rows(self, row_mask: BoolArray, hashes: TableHashes) -> ClusteredSample:
        """Build the sample of the rows in `row_mask`. `hashes` covers all rows of this sample."""
        row_count = int(row_mask.sum())
        if self.components is None or self.sort_keys is None:
            return ClusteredSample(row_count, self.seed)
        component_ids, labels, sizes = np.unique(
            self.components.labels[row_mask], return_inverse=True, return_counts=True
        )
        components = RowClustering(labels, sizes)
        if components.effective_count < MIN_LARGE_SAMPLE_CLUSTER_COUNT:
            # The selected rows may be connected only through unselected rows, or their keys may be crossed.
            relinked = ClusteredSample.from_hashes(hashes.select_rows(row_mask), self.seed)
            if self.multiway or all(clustering.is_collapsed_by(components) for clustering in relinked.clusterings):
                return relinked
        return ClusteredSample(row_count, self.seed, components, self.sort_keys[component_ids])

    @property
    def component_count(self) -> int:
        return len(self.components.sizes) if self.components else self.row_count

    @property
    def has_independent_units(self) -> bool:
        return self.component_count > 1 or self.multiway is not None

    @property
    def dependence(self) -> DependenceModel:
        if self.multiway:
            return "multiway"
        return "components" if self.components else "rows"

    @property
    def unit_name(self) -> str:
        """The plural noun for the independent units, in messages."""
        return "clusters" if self.multiway else self.dependence

    @property
    def clusterings(self) -> list[RowClustering]:
        """The clusterings from which variances are estimated. There are none without keys."""
        if self.multiway:
            return list(self.multiway.clusterings.values())
        return [self.components] if self.components else []

    def count_effective_clusters(self, row_weights: Float64Array | None = None) -> float:
        """Return the smallest effective cluster count of any clustering, by size and by any `row_weights`.

        The precision of a metric that depends on few rows, such as the positives, is limited by their clusters.
        """
        unweighted_count = min((clustering.effective_count for clustering in self.clusterings), default=self.row_count)
        if row_weights is None:
            return unweighted_count
        cluster_weights = [clustering.sum_by_cluster(row_weights) for clustering in self.clusterings] or [row_weights]
        return min(unweighted_count, *map(compute_effective_count, cluster_weights))

    def count_clusters_by_class(self, class_codes: IntArray, class_count: int) -> IntArray:
        """Count the clusters in which each class occurs, as the minimum over the rows and all clusterings."""
        counts: IntArray = np.bincount(class_codes, minlength=class_count)
        for clustering in self.clusterings:
            counts = np.minimum(counts, clustering.count_clusters_by_class(class_codes, class_count))
        return counts

    @cached_property
    def bootstrap_units(self) -> RowClustering:
        """The units that the bootstrap resamples: the components, or random buckets of them, which can be empty."""
        if self.components is None or self.sort_keys is None:
            labels = self._assign_row_buckets()
        elif self.component_count <= MAX_BUCKET_COUNT:
            component_ranks = np.argsort(np.argsort(self.sort_keys))
            labels = component_ranks[self.components.labels]
        else:
            labels = gather_items(_compute_bucket_indices(self.sort_keys), self.components.labels)
        labels = labels.astype(np.intp, copy=False)
        return RowClustering(labels, np.bincount(labels))

    def _assign_row_buckets(self) -> IntArray:
        if self.row_count <= MAX_BUCKET_COUNT:
            return np.arange(self.row_count)
        salt = derive_seed(self.seed, BUCKET_STREAM)
        return np.concatenate(
            [
                _compute_bucket_indices(compute_splitmix64(np.arange(chunk.start, chunk.stop), salt))
                for chunk in iterate_chunks(self.row_count)
            ]
        )


def _compute_bucket_indices(random_hashes: HashArray) -> IntArray:
    return (random_hashes // np.uint64(2**64 // MAX_BUCKET_COUNT)).astype(np.uint16)


def _find_multiway_clustering(hashes: TableHashes, components: RowClustering) -> MultiwayClustering | None:
    """Cluster by each key, if `components` are few only because a giant component chains those clusters together."""
    can_cross = len(hashes.keys) > 1 or not hashes.is_first_key_dense
    if not can_cross or components.effective_count >= MIN_LARGE_SAMPLE_CLUSTER_COUNT or not components.has_giant:
        return None
    clusterings = _cluster_by_keys(hashes)
    for clustering in clusterings.values():
        if (
            not clustering.is_collapsed_by(components)
            or clustering.effective_count < MIN_MULTIWAY_CLUSTER_COUNT
            or clustering.sizes.max() == hashes.row_count
        ):
            return None
    return _intersect_clusterings(clusterings, hashes)


def _cluster_by_keys(hashes: TableHashes) -> dict[str, RowClustering]:
    """Build one clustering per key, except that nested keys, such as session and user, share one."""
    clusterings: dict[tuple[int, ...], RowClustering] = {}
    for key_index in sorted(range(len(hashes.keys)), key=lambda index: hashes.keys[index].name):
        key_indices: tuple[int, ...] = (key_index,)
        clustering = _cluster_by_single_key(hashes.select_keys(key_indices))
        for other_indices, other_clustering in list(clusterings.items()):
            if len(other_indices + key_indices) == len(hashes.keys):
                break  # Merging all keys would only give the components again.
            merged = RowClustering.from_components(hashes.select_keys(other_indices + key_indices))
            are_crossed = clustering.is_collapsed_by(merged) and other_clustering.is_collapsed_by(merged)
            if not are_crossed:
                del clusterings[other_indices]
                key_indices, clustering = other_indices + key_indices, merged
        clusterings[key_indices] = clustering
    return {
        ", ".join(hashes.keys[index].name for index in key_indices): clustering
        for key_indices, clustering in clusterings.items()
    }


def _cluster_by_single_key(hashes: TableHashes) -> RowClustering:
    """Cluster by the key's components, or by its values if those cross each other, as the players of matches do."""
    components = RowClustering.from_components(hashes)
    if hashes.is_first_key_dense or components.effective_count >= MIN_LARGE_SAMPLE_CLUSTER_COUNT:
        return components
    graph = build_shared_value_graph(build_incidence(hashes))
    singleton_rows = np.flatnonzero(np.bincount(graph.pair_rows, minlength=hashes.row_count) == 0)
    singleton_labels = graph.value_count + np.arange(len(singleton_rows))
    member_rows, labels = sort_pairs(
        np.append(graph.pair_rows, singleton_rows), np.append(graph.pair_values, singleton_labels)
    )
    value_clustering = RowClustering(labels, np.bincount(labels), member_rows)
    # Divide by the memberships per row: rows that share many values, as near-duplicates do, are not more independent.
    independent_count = value_clustering.effective_count * hashes.row_count / len(member_rows)
    return value_clustering if independent_count >= MIN_COLLAPSE_RATIO * components.effective_count else components


def _intersect_clusterings(clusterings: dict[str, RowClustering], hashes: TableHashes) -> MultiwayClustering:
    """Group the rows by a signature, the sum of the hashes of their clusters, to find the intersections."""
    signatures = np.zeros(hashes.row_count, np.uint64)
    membership_counts = np.zeros(hashes.row_count, np.int64)
    for salt, clustering in enumerate(clusterings.values()):
        if clustering.member_rows is None:
            signatures += compute_splitmix64(clustering.labels, salt)
            membership_counts += 1
        else:
            row_starts = find_run_starts(clustering.member_rows)
            signatures += np.add.reduceat(compute_splitmix64(clustering.labels, salt), row_starts)
            membership_counts += np.diff(row_starts, append=len(clustering.member_rows))
    # The shift clears the top bit, which marks a missing value in a key's hashes.
    signature_hashes = replace(
        hashes, keys=hashes.keys[:1], key_hashes=[KeyHashes(signatures >> np.uint64(1))], edges={}
    )
    intersections = RowClustering.from_components(signature_hashes)
    overcounts = np.empty(len(intersections.sizes), np.int64)
    overcounts[intersections.labels] = membership_counts - 1
    return MultiwayClustering(clusterings, intersections, overcounts)
