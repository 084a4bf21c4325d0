"""The command-line options. Each is an annotated type that holds its flags and help text, for commands to share."""

from pathlib import Path
from typing import Annotated, Any

import typer

# The titles of the sections of --help.
MATCHING_PANEL, EXPERIMENTS_PANEL, TIME_PANEL = "Matching", "Experiments", "Time"
OUTPUT_PANEL, CSV_PANEL = "Output", "Reading CSV"


def _declare_flag(flags: str, metavar: str | None, help_text: str, panel: str | None = None) -> Any:
    """Return the Typer option for the space-separated `flags`, which --help lists under the title `panel`."""
    return typer.Option(
        *flags.split(), metavar=metavar or "", help=help_text, rich_help_panel=panel, show_default=False
    )


KeysOption = Annotated[
    list[str] | None,
    _declare_flag(
        "--keys -k", "COLUMNS", "Columns that link rows: title,thumb. a=b share values, a+b form one, '*' is all."
    ),
]
NoKeysOption = Annotated[bool, _declare_flag("--no-keys", None, "Treat every row as independent.")]
TestSizeOption = Annotated[
    str | None, _declare_flag("--test", "SIZE", "A share (0.2, 20%) or a number of rows. Default 0.2.")
]
ValidationSizeOption = Annotated[str | None, _declare_flag("--val", "SIZE", "Also hold out a validation set.")]
OutputDirectoryOption = Annotated[str, _declare_flag("--out -o", "DIR", "A folder or s3:// URL. Default splits.")]
ForceOption = Annotated[bool, _declare_flag("--force -f", None, "Replace earlier output.")]
SeedOption = Annotated[int | None, _declare_flag("--seed", "N", "Default 0.")]

ExactOption = Annotated[
    list[str] | None,
    _declare_flag("--exact", "COLUMN", "Keep spellings apart: case, spaces, 007 and 7.", MATCHING_PANEL),
]
IgnoreOption = Annotated[
    list[str] | None,
    _declare_flag("--ignore", "COLUMN=VALUE", "A placeholder that links nothing. Repeatable.", MATCHING_PANEL),
]
ListColumnOption = Annotated[
    list[str] | None, _declare_flag("--list", "COLUMN", "Read this text column as a list.", MATCHING_PANEL)
]
ListSeparatorOption = Annotated[
    str | None, _declare_flag("--list-separator", "TEXT", "Between list items. Default a comma.", MATCHING_PANEL)
]
ExtractOption = Annotated[
    list[str] | None,
    _declare_flag("--extract", "COLUMN=REGEX", "Key on a part of the value: 'file=^[^_]+'.", MATCHING_PANEL),
]
NearOption = Annotated[
    list[str] | None,
    _declare_flag("--near", "COLUMN[=0.8]", "Link similar text, images or vectors too.", MATCHING_PANEL),
]
FilesOption = Annotated[
    list[str] | None, _declare_flag("--files", "COLUMN", "It names local files: match their contents.", MATCHING_PANEL)
]
GiantOption = Annotated[
    str | None, _declare_flag("--giant", "keep|cut", "What to do with a giant component.", MATCHING_PANEL)
]

StratifyOption = Annotated[
    list[str] | None,
    _declare_flag("--stratify", "COLUMN", "Give each class the same share. Repeatable.", EXPERIMENTS_PANEL),
]
FoldsOption = Annotated[
    int | None, _declare_flag("--folds", "K", "Write K folds in place of train.", EXPERIMENTS_PANEL)
]
TrainSizeOption = Annotated[
    str | None, _declare_flag("--train", "SIZE", "Keep a smaller training set.", EXPERIMENTS_PANEL)
]
WarmOption = Annotated[
    str | None, _declare_flag("--warm", "SHARE", "Test rows seen in train, or natural with --time.", EXPERIMENTS_PANEL)
]
KeepOption = Annotated[
    str | None, _declare_flag("--keep", "OLD_DIR", "Keep the sides of an earlier split.", EXPERIMENTS_PANEL)
]
AllowMissingOption = Annotated[
    bool, _declare_flag("--allow-missing", None, "Let --keep go on without most of its rows.", EXPERIMENTS_PANEL)
]

TimeColumnOption = Annotated[str | None, _declare_flag("--time", "COLUMN", "Hold out the latest rows.", TIME_PANEL)]
TimeOrderOption = Annotated[
    str | None, _declare_flag("--time", "COLUMN", "Each file must come after those before it.", TIME_PANEL)
]
TimeFormatOption = Annotated[
    str | None, _declare_flag("--time-format", "FORMAT", "How times are spelt: %d/%m/%Y.", TIME_PANEL)
]
SinceOption = Annotated[str | None, _declare_flag("--since", "TIME", "Start the test period here.", TIME_PANEL)]
GapOption = Annotated[
    str | None, _declare_flag("--gap", "LENGTH", "Set aside the rows just before it: 7d.", TIME_PANEL)
]

FormatOption = Annotated[str | None, _declare_flag("--format", "parquet|csv|jsonl", "Default parquet.", OUTPUT_PANEL)]
CompressionOption = Annotated[
    str | None,
    _declare_flag(
        "--compression",
        "CODEC",
        "zstd (default), snappy, lz4, gzip, brotli, none. CSV: none (default), gzip, zstd.",
        OUTPUT_PANEL,
    ),
]
ShardsOption = Annotated[
    bool | None, _declare_flag("--shards/--no-shards", None, "Write a folder of parts for each split.", OUTPUT_PANEL)
]
ComponentColumnOption = Annotated[
    str | None, _declare_flag("--component-column", "NAME", "Add each row's component id.", OUTPUT_PANEL)
]
SchedulerOption = Annotated[
    str | None, _declare_flag("--scheduler", "ADDRESS", "Run on this Dask cluster.", OUTPUT_PANEL)
]
PlotOption = Annotated[
    Path | None, _declare_flag("--plot", "FILE", "Draw the component sizes: .png, .svg or .pdf.", OUTPUT_PANEL)
]
JsonOption = Annotated[
    bool, _declare_flag("--json", None, "Print one JSON object in place of the report.", OUTPUT_PANEL)
]
QuietOption = Annotated[bool, _declare_flag("--quiet -q", None, "Print no report and no progress.", OUTPUT_PANEL)]

SeparatorOption = Annotated[
    str | None, _declare_flag("--separator", "SIGNS", "Default: found from the header.", CSV_PANEL)
]
HeaderOption = Annotated[
    bool | None, _declare_flag("--header/--no-header", None, "Without one: column_1, column_2, ...", CSV_PANEL)
]
QuotesOption = Annotated[
    bool | None, _declare_flag("--quotes/--no-quotes", None, "Whether quotes enclose fields.", CSV_PANEL)
]
EncodingOption = Annotated[str | None, _declare_flag("--encoding", "NAME", "Default utf-8.", CSV_PANEL)]
TextColumnOption = Annotated[
    list[str] | None, _declare_flag("--text", "COLUMN", "Read this column as text, in any format.", MATCHING_PANEL)
]

TruthOption = Annotated[str, _declare_flag("--truth", "COLUMN", "The true values.")]
PredictionOption = Annotated[
    list[str], _declare_flag("--pred", "COLUMN", "The predictions. Repeat it to compare models.")
]
MetricOption = Annotated[
    list[str] | None,
    _declare_flag(
        "--metric -m",
        "NAME",
        "rmse, mae, r2, accuracy, precision, recall, f1, auroc, average_precision, logloss. Default: by the data.",
    ),
]
PositiveOption = Annotated[
    str | None, _declare_flag("--positive", "LABEL", "The positive class. Default 1, or with scores the larger.")
]
SliceColumnOption = Annotated[str | None, _declare_flag("--by", "COLUMN", "Also score each slice.")]
MarginOption = Annotated[float | None, _declare_flag("--margin", "HALF_WIDTH", "Say how many rows this margin takes.")]
ResamplesOption = Annotated[int, _declare_flag("--resamples", "N", "Default 1000.")]
ConfidenceOption = Annotated[float, _declare_flag("--confidence", "SHARE", "Default 0.95.")]

LeakDirectoryOption = Annotated[str | None, _declare_flag("--out -o", "DIR", "Write the leaking rows here.")]
CleanDirectoryOption = Annotated[
    str | None, _declare_flag("--clean", "DIR", "Write each file here without its leaking rows.")
]
