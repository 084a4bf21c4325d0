"""The link stage: from key hashes and similarity edges to the component of each row."""

from dataclasses import dataclass
from functools import cached_property

from splitkit.config.options import SplitOptions
from splitkit.graph.components import ComponentLabels, find_components
from splitkit.graph.histogram import SizeHistogram
from splitkit.graph.incidence import Incidence, build_incidence
from splitkit.keys.table_hashes import HashedTable, LinkSource


@dataclass
class RowGraph:
    """The components of the input rows. The other fields take most of a run's memory, so they can be released."""

    components: ComponentLabels
    hashes: HashedTable
    """Of the input rows, followed by any rows and remembered values of a previous split."""
    full_incidence: Incidence | None
    """The incidence of `hashes`. A plain split needs none, since it streams the links into the union-find."""

    @property
    def row_count(self) -> int:
        return len(self.components.labels)

    @cached_property
    def size_histogram(self) -> SizeHistogram:
        return SizeHistogram.from_sizes(self.components.sizes)

    @property
    def incidence(self) -> Incidence:
        """The incidence of the input rows."""
        assert self.full_incidence, "`link_rows` builds the incidence only for the options that need it."
        return self.full_incidence.truncate_rows(self.row_count)

    @property
    def link_source(self) -> LinkSource:
        return self.incidence if self.full_incidence else self.hashes

    def release_hashes(self) -> None:
        """Drop the reference to `hashes`, which frees them unless there is an incidence."""
        del self.hashes


def link_rows(hashes: HashedTable, row_count: int, options: SplitOptions, *, has_previous_split: bool) -> RowGraph:
    """Find the components of the first `row_count` rows of `hashes`, with the incidence if `options` will need it."""
    divides_components = (
        has_previous_split or options.giant == "cut" or bool(options.sampling.warm and not options.time)
    )
    if not divides_components and not options.time:
        return RowGraph(find_components(hashes), hashes, None)
    hashes = hashes.collect_hashes()
    incidence = build_incidence(hashes, expands_edges=divides_components)
    return RowGraph(find_components(incidence.truncate_rows(row_count)), hashes, incidence)
