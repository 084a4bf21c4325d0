"""The validated options of a run, as immutable dataclasses.

Each field is an option. Its name is stored in manifests, and its type selects its parser in `parse_options`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NewType

from splitkit.config.split_sizes import SamplingConfig, parse_split_size, parse_warm_fraction
from splitkit.errors import validate_choice

# With this value of --warm, a time split keeps all the overlap that its periods have.
NATURAL_WARM = "natural"

# The default codec comes first.
CODECS_BY_FORMAT = frozendict(
    parquet=("zstd", "snappy", "lz4", "gzip", "brotli", "none"),
    jsonl=("none", "gzip", "zstd"),
    csv=("none", "gzip", "zstd"),
)
_TEXT_CODEC_SUFFIXES = frozendict(none="", gzip=".gz", zstd=".zst")

# `parse_options` compares field types by equality, and a `type` alias is not equal to its value.
NameTuple = tuple[str, ...]
# Each entry has the form COLUMN=VALUE.
EntryTuple = NewType("EntryTuple", tuple[str, ...])
# A number, time or duration stays text, so that 0.07 is not rounded to a float.
QuantityText = NewType("QuantityText", str)


@dataclass(frozen=True)
class ReadOptions:
    """How to read the input. These describe a file and not a split, so a manifest stores only `text`."""

    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    encoding: str | None = None
    text: NameTuple = ()


@dataclass(frozen=True)
class KeyOptions:
    """Which values link rows."""

    keys: NameTuple = ()
    no_keys: bool = False
    exact: NameTuple = ()
    ignore: EntryTuple = EntryTuple(())
    list_columns: NameTuple = ()
    list_separator: str = ","
    extract: EntryTuple = EntryTuple(())
    near: EntryTuple = EntryTuple(())
    files: NameTuple = ()


@dataclass(frozen=True)
class SplitOptions:
    """How rows are assigned to splits."""

    test: QuantityText | None = None
    val: QuantityText | None = None
    train: QuantityText | None = None
    folds: int | None = None
    stratify: NameTuple = ()
    warm: QuantityText | None = None
    giant: str | None = None
    seed: int = 0
    time: str | None = None
    time_format: str | None = None
    since: QuantityText | None = None
    gap: QuantityText | None = None

    @property
    def allows_overlap(self) -> bool:
        """Whether a held-out split may have warm rows."""
        return self.warm == NATURAL_WARM or bool(self.sampling.warm)

    @cached_property
    def sampling(self) -> SamplingConfig:
        """The options that sampling needs, with the sizes parsed. An invalid size raises InvalidOptionError."""
        return SamplingConfig(
            test=parse_split_size("--test", self.test),
            val=parse_split_size("--val", self.val),
            train=parse_split_size("--train", self.train),
            folds=self.folds,
            warm=None if self.warm is None or self.warm == NATURAL_WARM else parse_warm_fraction(self.warm),
            giant=self.giant,
            seed=self.seed,
        )


@dataclass(frozen=True)
class WriteOptions:
    """How to write the splits."""

    format: str = "parquet"
    compression: str | None = None
    shards: bool = False
    component_column: str | None = None


@dataclass(frozen=True)
class RunConfig(WriteOptions, SplitOptions, KeyOptions, ReadOptions):
    """All options of a run."""

    def to_settings(self) -> dict[str, Any]:
        """Return the options that a manifest stores."""
        omitted_names = {"separator", "header", "quotes", "encoding", "no_keys"}
        return {name: value for name, value in asdict(self).items() if name not in omitted_names}


@dataclass(frozen=True)
class OutputFormat:
    """A file format, and a compression codec that it supports."""

    name: str
    compression: str

    @property
    def suffix(self) -> str:
        """The end of a file name. A text file is compressed as a whole, and Parquet within its pages."""
        return ".parquet" if self.name == "parquet" else f".{self.name}{_TEXT_CODEC_SUFFIXES[self.compression]}"


def parse_output_format(format_name: str, compression: str | None = None) -> OutputFormat:
    """Validate --format and --compression, and fill in the default codec."""
    name = validate_choice("--format", format_name, CODECS_BY_FORMAT)
    codecs = CODECS_BY_FORMAT[name]
    codec = "none" if compression == "uncompressed" else compression or codecs[0]
    return OutputFormat(name, validate_choice("--compression", codec, codecs, context=f" for {name}"))
