"""A vectorized union-find (disjoint-set forest), which finds connected components from arrays of edges."""

from threading import Lock

import numpy as np

from splitkit.core.arrays import IntArray, iterate_chunks, take_unchecked


class UnionFind:
    """Disjoint sets of the nodes `range(node_count)`. No parent exceeds its child, so a root is its set's minimum.

    Threads may call `merge_sets` concurrently. Only roots are linked, under a lock. Every other write is path
    compression within one tree, so it is as valid as the value that it overwrites.
    """

    def __init__(self, node_count: int) -> None:
        self._parents = np.arange(node_count, dtype=np.uint32)
        self._link_lock = Lock()

    def copy_sets(self) -> UnionFind:
        """Return a union-find with the same sets, which later merges do not share."""
        duplicate = UnionFind(0)
        duplicate._parents = self._parents.copy()
        return duplicate

    def attach_singletons(self, singletons: IntArray, roots: IntArray) -> None:
        """Merge faster than `merge_sets`. The `singletons` must be distinct, and each greater than its root."""
        self._parents[singletons] = roots

    def find_roots(self, nodes: IntArray) -> IntArray:
        """Return the root of each of `nodes`, and make it the node's parent (path compression)."""
        parents = take_unchecked(self._parents, nodes)
        roots = take_unchecked(self._parents, parents)
        deep_indices = pending_indices = np.flatnonzero(roots != parents)
        ancestors = roots.take(pending_indices)
        while len(pending_indices):
            next_ancestors = take_unchecked(self._parents, ancestors)
            non_root_indices = np.flatnonzero(next_ancestors != ancestors)
            pending_indices, ancestors = pending_indices.take(non_root_indices), next_ancestors.take(non_root_indices)
            roots[pending_indices] = ancestors
        self._parents[nodes.take(deep_indices)] = roots.take(deep_indices)
        return roots

    def merge_sets(self, left: IntArray, right: IntArray) -> None:
        """Merge the sets of `left[i]` and `right[i]` for each i, by hooking and shortcutting (Shiloach-Vishkin).

        Each round links the higher root of every edge to the lower one. A root can get only one parent, so its other
        edges move to that parent for the next round.
        """
        while len(left):
            left, right = self.find_roots(left), self.find_roots(right)
            unmerged_indices = np.flatnonzero(left != right)
            left, right = left.take(unmerged_indices), right.take(unmerged_indices)
            high_roots, low_roots = np.maximum(left, right).astype(np.intp), np.minimum(left, right)
            with self._link_lock:
                # Another thread may have linked some of these roots since `find_roots`.
                root_mask = take_unchecked(self._parents, high_roots) == high_roots
                links = (high_roots, low_roots) if root_mask.all() else (high_roots[root_mask], low_roots[root_mask])
                # A root with several links gets the lowest parent, which bounds the number of rounds.
                np.minimum.at(self._parents, *links)
            new_parents = take_unchecked(self._parents, high_roots)
            self._compress_paths(high_roots, new_parents)
            retry_indices = np.flatnonzero(new_parents != low_roots)
            left, right = new_parents.take(retry_indices), low_roots.take(retry_indices)

    def _compress_paths(self, nodes: IntArray, parents: IntArray) -> None:
        """Apply pointer jumping, which flattens a chain of links from one round in a logarithmic number of steps."""
        while len(nodes):
            grandparents = take_unchecked(self._parents, parents)
            deep_indices = np.flatnonzero(grandparents != parents)
            nodes, parents = nodes.take(deep_indices), grandparents.take(deep_indices)
            self._parents[nodes] = parents

    def convert_to_labels(self) -> tuple[IntArray, int]:
        """Return the label of each node's set, numbered in order of the roots, and the number of sets.

        To save memory, the labels overwrite the parents. The instance cannot be used afterwards.
        """
        labels, set_count = self._parents, 0
        for chunk in iterate_chunks(len(labels)):
            ancestors = labels[chunk].copy()
            root_mask = ancestors == np.arange(chunk.start, chunk.stop, dtype=np.uint32)
            # Earlier chunks already hold labels, so each path is followed only to a root or to an earlier chunk.
            pending_indices = np.flatnonzero((ancestors >= chunk.start) & ~root_mask)
            while len(pending_indices):
                parents = ancestors.take(pending_indices)
                ancestors[pending_indices] = grandparents = ancestors.take(parents - chunk.start)
                pending_indices = pending_indices.compress((grandparents != parents) & (grandparents >= chunk.start))
            root_indices = np.flatnonzero(root_mask)
            labels[chunk][root_indices] = np.arange(set_count, set_count + len(root_indices), dtype=np.uint32)
            set_count += len(root_indices)
            labels[chunk] = take_unchecked(labels, ancestors)
        return labels, set_count
