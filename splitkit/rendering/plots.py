"""The figure that --plot writes: a bar chart of component sizes, and thumbnails of near-duplicate images."""

import base64
import io
import warnings
from importlib.util import find_spec
from pathlib import Path

# Matplotlib is optional. `validate_plot_path` reports its absence before the first use.
lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure, SubFigure

from splitkit.errors import InvalidOptionError, Option, build_missing_extra_error, translate_errors
from splitkit.rendering.text import truncate_text
from splitkit.results.common import SimilarityStatistics, SimilarPair
lazy from splitkit.similarity.image_decoding import load_pillow

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def validate_plot_path(path: Path, output_directory: str | None = None) -> None:
    """Raise if no plot can be written to `path`, so that a command fails before it scans the input.

    The parent of `path` must exist, unless it is `output_directory`, which the command creates.
    """
    cause = t"{Option('--plot', str(path))} cannot be written"
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise InvalidOptionError(t"{cause}.", f"Use one of the suffixes {', '.join(PLOT_SUFFIXES)}.")
    is_in_output_directory = output_directory and path.parent.resolve() == Path(output_directory).resolve()
    if not path.parent.is_dir() and not is_in_output_directory:
        raise InvalidOptionError(t"{cause}, since its directory does not exist.", "Create the directory first.")
    if not find_spec("matplotlib"):
        raise build_missing_extra_error("matplotlib, which --plot needs,", "plot")


def plot_component_sizes(
    histograms: dict[str, dict[str, int]], similarity_by_key: dict[str, SimilarityStatistics], path: Path
) -> None:
    """Write a bar chart of `histograms` to `path`, above a panel of the lowest-scoring pairs of each image key.

    Args:
        histograms: The component count by split or file, and then by size range. All have the same size ranges.
        similarity_by_key: The statistics of each --near key.
        path: The output file. Its suffix selects the format.
    """
    pairs_by_key = {
        key: statistics.weakest
        for key, statistics in similarity_by_key.items()
        if statistics.kind == "images" and statistics.weakest
    }
    # Labels contain users' text, which must not be parsed as TeX and may have glyphs that the font lacks.
    with (
        rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        panel_heights = [4, *(3.2 for _ in pairs_by_key)]
        figure = Figure(figsize=(7, 4 + 3.2 * len(pairs_by_key)), layout="constrained")
        chart_panel, *pair_panels = figure.subfigures(
            len(panel_heights), squeeze=False, height_ratios=panel_heights
        ).flat
        for panel, (key, pairs) in zip(pair_panels, pairs_by_key.items(), strict=True):
            _draw_image_pairs(panel, key, pairs)
        _draw_bar_chart(chart_panel, histograms)
        with translate_errors(f"write {path}", t"Choose another path for --plot."):
            figure.savefig(path, dpi=150)


def _draw_bar_chart(panel: SubFigure, histograms: dict[str, dict[str, int]]) -> None:
    """Draw one group of bars per size range, with one bar per histogram."""
    axes, bar_width = panel.subplots(), 0.8 / len(histograms)
    size_ranges = list(next(iter(histograms.values())))
    bar_series, legend_labels = [], []
    for series_index, (name, histogram) in enumerate(histograms.items()):
        component_count = sum(histogram.values())
        positions = [range_index - 0.4 + bar_width * (series_index + 0.5) for range_index in range(len(size_ranges))]
        percentages = [100 * count / max(1, component_count) for count in histogram.values()]
        bar_series.append(axes.bar(positions, percentages, bar_width))
        legend_labels.append(f"{truncate_text(name, 40, prefer_end=True)} ({component_count:,} components)")
    axes.set_xticks(range(len(size_ranges)), size_ranges)
    axes.set(xlabel="Rows in the component", ylabel="Share of components (%)", title="Component sizes")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(bar_series, legend_labels, frameon=False)


def _draw_image_pairs(panel: SubFigure, key: str, pairs: list[SimilarPair]) -> None:
    """Draw each pair as a column of two thumbnails, below its similarity score."""
    panel.suptitle(f"The weakest accepted pairs of {truncate_text(key, 40)}")
    for axes_column, pair in zip(panel.subplots(2, len(pairs), squeeze=False).T, pairs, strict=True):
        axes_column[0].set_title(f"{pair.score:.2f}")
        for axes, row_number, thumbnail in zip(axes_column, pair.rows, pair.pictures, strict=False):
            axes.imshow(load_pillow().open(io.BytesIO(base64.b64decode(thumbnail)), formats=["JPEG"]))
            axes.set(xticks=[], yticks=[], xlabel=f"row {row_number:,}")
