"""Decoding images with Pillow as a viewer displays them, and trimming their borders.

The edges of a border (letterbox bars or a frame) would make any two images that have one similar. A border has one gray
level at two opposite ends of the image, and a straight inner edge. The margins of a chart can meet that definition in
one copy and not in another, so an image with an ambiguous border has two views: with the border and without it.
"""

import io
import warnings
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL.Image import Image

from splitkit.core.arrays import IntArray
from splitkit.errors import build_missing_extra_error

type PixelArray = NDArray[np.uint8]
type CropBox = tuple[float, float, float, float]
"""The left, top, right and bottom edges, as fractions of the image size."""

FULL_BOX: CropBox = (0, 0, 1, 1)
# This is just below the size at which Pillow suspects a decompression bomb.
MAX_PIXEL_COUNT = 89_000_000
# Pillow supports more formats, and runs external programs for some. It fails when it reaches a name that it does not
# know, so the newest format is last.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_EXIF_ORIENTATION_TAG = 0x0112
# `ImageOps.exif_transpose` would transpose the full-size image, and fails on damaged metadata.
_TRANSPOSITION_BY_ORIENTATION = frozendict(
    {
        2: "FLIP_LEFT_RIGHT",
        3: "ROTATE_180",
        4: "FLIP_TOP_BOTTOM",
        5: "TRANSPOSE",
        6: "ROTATE_270",
        7: "TRANSVERSE",
        8: "ROTATE_90",
    }
)

# Borders are detected in a square with this width in pixels.
BORDER_DETECTION_SIZE = 128
# Gray levels that differ by at most this much count as equal, which allows for JPEG noise.
GRAY_TOLERANCE = 10
# In a row just inside a border, at least this fraction of the pixels must differ from the border.
MIN_EDGE_FRACTION = 0.5
# A border is certain if the content differs from it by this many gray levels along most of an edge.
MIN_CERTAIN_CONTRAST = 40
# Opposite bars differ in thickness by at most as much as a crop removes. Any excess is content of the same gray level.
MAX_BAR_ASYMMETRY = 0.07


class _BorderBars(NamedTuple):
    """The thickness of the bars at the start and the end of one axis, as fractions of its length."""

    start_fraction: float = 0
    end_fraction: float = 0
    is_certain: bool = False


def load_pillow() -> ModuleType:
    """Import the optional module `PIL.Image`, and silence Pillow's warnings for the whole process."""
    try:
        from PIL import Image
    except ImportError as error:
        raise build_missing_extra_error(
            "Pillow, which the search for near-duplicate images needs,", "images"
        ) from error
    # The report counts damaged images, so they need no warning. `catch_warnings` would not be thread-safe.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    return Image


def decode_grayscale_views(encoded_images: list[bytes], size: int) -> tuple[IntArray, PixelArray]:
    """Decode images into grayscale squares of `size` pixels, with their borders trimmed.

    Returns:
        For each view, its index in `encoded_images` and its pixels. An unreadable image has no view. An image with an
        ambiguous border has two, and the untrimmed one comes first.
    """
    pillow = load_pillow()
    images = [_decode_image(pillow, data, "L", size) for data in encoded_images]
    image_indices = [index for index, image in enumerate(images) if image]
    views = [image.tobytes() for image in images if image]
    for view_index in _find_border_candidates(_stack_views(views, size)):
        large_image = _decode_image(pillow, encoded_images[image_indices[view_index]], "L", 2 * BORDER_DETECTION_SIZE)
        if not large_image:
            continue
        box, is_certain = _find_content_box(np.asarray(large_image.reduce(2)))
        if box == FULL_BOX:
            continue
        left, top, right, bottom = (edge * large_image.width for edge in box)
        trimmed_view = large_image.resize((size, size), box=(left, top, right, bottom)).tobytes()
        if is_certain:
            views[view_index] = trimmed_view
        else:
            image_indices.append(image_indices[view_index])
            views.append(trimmed_view)
    return np.array(image_indices, np.intp), _stack_views(views, size)


def decode_thumbnail(data: bytes, size: int) -> PixelArray | None:
    """Decode an image into RGB with `size` pixels along its longer edge. Return None if it is unreadable."""
    image = _decode_image(load_pillow(), data, "RGB", size, is_square=False)
    return None if image is None else np.asarray(image)


def _stack_views(views: list[bytes], size: int) -> PixelArray:
    return np.frombuffer(b"".join(views), np.uint8).reshape(-1, size, size)


def _decode_image(pillow: ModuleType, data: bytes, mode: str, size: int, *, is_square: bool = True) -> Image | None:
    """Decode and resize an image, and apply its EXIF orientation. Return None if it is damaged or too large."""
    try:
        image = pillow.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        if image.width * image.height > MAX_PIXEL_COUNT:
            return None
        width, height = (size if is_square else max(1, length * size // max(image.size)) for length in image.size)
        # JPEG can be decoded at a fraction of its size. The box excludes the padding of its last blocks.
        _, box = image.draft(mode, (width, height)) or (None, None)
        image.load()
        resized = _convert_mode(pillow, image, mode).resize((width, height), pillow.BICUBIC, box, reducing_gap=3)
    except MemoryError:
        raise
    except Exception:  # Pillow's decoders raise nearly every type of exception on damaged files.
        return None
    transposition = _TRANSPOSITION_BY_ORIENTATION.get(_read_orientation(image))
    return resized.transpose(pillow.Transpose[transposition]) if transposition else resized


def _read_orientation(image: Image) -> int:
    try:
        return int(image.getexif().get(_EXIF_ORIENTATION_TAG, 1))
    except Exception:  # The pixels are usable even if the metadata is damaged.
        return 1


def _convert_mode(pillow: ModuleType, image: Image, mode: str) -> Image:
    """Convert `image` to the 8-bit `mode`, compositing any transparency onto white."""
    if image.mode.startswith(("I", "F")):
        # Pillow would clip such values at 255. Their range is unknown, and the score does not depend on contrast.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        levels -= levels.min()
        image = pillow.fromarray(np.rint(levels * (255 / max(float(levels.max()), 1e-30))).astype(np.uint8))
    elif image.mode == "LAB":
        image = image.getchannel("L")
    elif image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _find_border_candidates(views: PixelArray) -> IntArray:
    """Return the indices of the views whose outermost rows, or outermost columns, are nearly uniform."""
    outer_row_ranges = np.ptp(views[:, [0, -1]], axis=(1, 2))
    outer_column_ranges = np.ptp(views[:, :, [0, -1]], axis=(1, 2))
    return np.flatnonzero(np.minimum(outer_row_ranges, outer_column_ranges) <= 4 * GRAY_TOLERANCE)


def _find_content_box(pixels: PixelArray) -> tuple[CropBox, bool]:
    """Return the box inside the border, or `FULL_BOX` if there is no border, and whether the border is certain."""
    rows, columns = _measure_bars(pixels), _measure_bars(pixels.T)
    box = (columns.start_fraction, rows.start_fraction, 1 - columns.end_fraction, 1 - rows.end_fraction)
    return box, rows.is_certain or columns.is_certain


def _measure_bars(pixels: PixelArray) -> _BorderBars:
    """Measure the uniform bars at the top and the bottom of `pixels`. Both are zero unless both exist."""
    contrast = np.abs(pixels - np.median(pixels[[0, -1]]))
    # Bars at the left and the right are excluded, because they would shorten the edges of the other two.
    content_columns = np.flatnonzero((contrast > GRAY_TOLERANCE).mean(axis=0) > 0.1)
    if not len(content_columns):
        return _BorderBars()
    contrast = contrast[:, content_columns[0] : content_columns[-1] + 1]
    content_fractions = (contrast > GRAY_TOLERANCE).mean(axis=1)
    content_row_mask = content_fractions > MIN_EDGE_FRACTION / 2
    top, bottom, height = int(content_row_mask.argmax()), int(content_row_mask[::-1].argmax()), len(pixels)
    if abs(top - bottom) > MAX_BAR_ASYMMETRY * height:
        top = bottom = min(top, bottom)
    if not top or not bottom or top + bottom > 0.9 * height:
        return _BorderBars()

    # JPEG blurs an edge over one or two rows, so those are not required to be uniform.
    bar_noise = max(content_fractions[: max(1, top - 2)].mean(), content_fractions[-max(1, bottom - 2) :].mean())
    inner_rows = slice(top, height - bottom)
    edge_fraction = max(*content_fractions[inner_rows][:3], *content_fractions[inner_rows][-3:])
    if bar_noise >= 0.05 or edge_fraction < MIN_EDGE_FRACTION:
        return _BorderBars()
    edge_contrast = max(np.quantile(edge, 0.25) for edge in (contrast[inner_rows][2:8], contrast[inner_rows][-8:-2]))
    return _BorderBars((top + 1) / height, (bottom + 1) / height, bool(edge_contrast >= MIN_CERTAIN_CONTRAST))
