"""The base class of all results, and the statistics that both `Report` and `Check` contain."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class SerializableResult:
    def to_dict(self) -> dict[str, Any]:
        """Return the object that --json prints."""
        return asdict(self)


@dataclass(frozen=True)
class ComponentStatistics:
    """The components of a whole table.

    Attributes:
        largest: The row count of the largest component.
        singletons: The number of components with one row.
        sizes: The component count by size range, such as "3-4".
    """

    count: int
    largest: int
    singletons: int
    sizes: dict[str, int]


@dataclass(frozen=True)
class SubsetStatistics:
    """The rows and components of one split, or of one checked file.

    Attributes:
        share: Its fraction of all rows.
        component_share: Its fraction of the components of all splits or files. The unused rows count for none.
        mean_size: The mean row count of its components.
        largest: The row count of its largest component.
        sizes: Its component count by size range, such as "3-4".
    """

    rows: int
    share: float
    components: int
    component_share: float
    mean_size: float
    largest: int
    sizes: dict[str, int]


@dataclass(frozen=True)
class DistributionVerdict:
    """Whether the splits have the same distribution of component sizes. Each is compared with the first.

    Attributes:
        verdict: "agree", "differ", "too few to tell" or "does not apply".
        distance: The largest Kolmogorov-Smirnov distance, or None if no splits were compared.
        mean_ratio: The largest ratio of two mean component sizes, or None if no splits were compared.
    """

    verdict: str
    distance: float | None
    mean_ratio: float | None


@dataclass(frozen=True)
class SimilarPair:
    """Two rows whose values are near-duplicates.

    Attributes:
        score: The similarity of the values.
        rows: The two row numbers, which start at 1.
        pictures: For images, a base64-encoded JPEG thumbnail of each value.
        files: In a check, the file of each row.
    """

    score: float
    rows: list[int]
    values: list[str]
    pictures: list[str]
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SimilarityStatistics:
    """The near-duplicate search of one --near key.

    Attributes:
        kind: "text", "documents", "images" or "vectors".
        unreadable_rows: The number of rows whose image matches only by its bytes, because it cannot be decoded or has
            too many pixels.
        weakest: The pairs with the lowest scores at or above `threshold`.
    """

    kind: str
    threshold: float
    unreadable_rows: int
    weakest: list[SimilarPair]
