"""Near-duplicate search over images: decoding, border trimming, and the recall of the perceptual hash."""

import struct
import sys
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageEnhance, ImageOps

from splitkit.errors import MissingDependencyError
from splitkit.similarity.image_decoding import decode_thumbnail
from splitkit.similarity.perceptual_hash import ImageMetric
from tests.similarity.support import ListIndex, assert_recall, cluster_values, crop_image, encode_image, generate_image

IMAGE_COUNT = 100
EDITS = {
    "downscaled": lambda image: encode_image(image.resize((64, 43))),
    "aspect ratio changed": lambda image: encode_image(image.resize((301, 150)), "WEBP", method=0),
    "recompressed": lambda image: encode_image(image, quality=15),
    "grayscale": lambda image: encode_image(image.convert("L")),
    "brightened": lambda image: encode_image(ImageEnhance.Brightness(image).enhance(1.4)),
    "darkened": lambda image: encode_image(ImageEnhance.Brightness(image).enhance(0.6)),
    "cropped at one edge": lambda image: encode_image(crop_image(image, 0, 0, 0.05, 0)),
    "cropped at two edges": lambda image: encode_image(crop_image(image, 0.05, 0.05, 0, 0)),
    "cropped at all edges": lambda image: encode_image(crop_image(image, 0.05, 0.05, 0.05, 0.05)),
    "cropped unevenly": lambda image: encode_image(crop_image(image, 0.01, 0.03, 0.04, 0.02)),
    "letterboxed": lambda image: encode_image(ImageOps.expand(image, (0, 32), "black")),
    "pillarboxed": lambda image: encode_image(ImageOps.expand(image, (200, 0), "black")),
    "framed": lambda image: encode_image(ImageOps.expand(image, 40, "white")),
}


@pytest.fixture(scope="module")
def originals():
    return [generate_image(seed) for seed in range(IMAGE_COUNT)]


@pytest.mark.parametrize("edit", EDITS)
def test_search_links_edited_image_only_to_original(originals, edit):
    with ListIndex([*map(encode_image, originals), *map(EDITS[edit], originals)], "images") as index:
        left, right, scores = index.find_spanning_indices()
        later, earlier, _ = index.find_earlier_indices(np.arange(2 * IMAGE_COUNT) // IMAGE_COUNT)
    assert (left % IMAGE_COUNT == right % IMAGE_COUNT).all()
    assert len(left) >= 0.98 * IMAGE_COUNT
    assert ((scores >= 0.85) & (scores <= 1)).all()
    assert (later == earlier + IMAGE_COUNT).all()
    assert len(later) == len(left)


@pytest.mark.parametrize("threshold", [0.5, 0.85, 0.95])
def test_image_recall_matches_brute_force(originals, threshold):
    rng = np.random.default_rng(0)
    pair_count = 3 * IMAGE_COUNT
    sources = np.arange(pair_count) % IMAGE_COUNT
    blends = (
        Image.blend(originals[source], originals[source - 1], rng.random() * (1.1 - threshold)) for source in sources
    )
    copies = [encode_image(crop_image(blend, *rng.random(4) * 0.05)) for blend in blends]
    images = [*(encode_image(originals[source]) for source in sources), *copies]
    # At a threshold of 0, no pair is rejected early.
    metric = ImageMetric(0)
    records = metric.compute_signatures(pl.Series(images)).records
    true_scores = metric.compute_scores(records[:pair_count], records[pair_count : len(images)])
    match_mask = np.zeros(pair_count, bool)
    with ListIndex(images, "images", threshold) as index:
        # Each pair is searched among unrelated images only, so that no other match can hide a miss.
        for subset in np.arange(pair_count).reshape(3, -1, 2).swapaxes(1, 2).reshape(6, -1):
            later, earlier, _ = index.find_earlier_indices(
                np.repeat([0, 1], len(subset)), np.r_[subset, subset + pair_count]
            )
            match_mask[earlier[later == earlier + pair_count]] = True
    assert_recall(true_scores, match_mask, threshold)


def test_search_compares_both_views_with_ambiguous_border():
    low_contrast = ImageEnhance.Contrast(generate_image(0).convert("L")).enhance(0.25)
    framed = ImageOps.expand(low_contrast, 30, int(np.mean(low_contrast)) + 25)
    images = framed, low_contrast, ImageEnhance.Contrast(framed).enhance(0.3)
    with ListIndex([encode_image(image, "PNG") for image in images], "images") as index:
        assert index.find_components().tolist() == [0, 0, 0]
        assert sorted(index.find_earlier_indices([0, 1, 1])[0]) == [1, 2]
        assert index.find_earlier_indices([1, 0], selection=[0, 1])[0].tolist() == [0]


def test_decoding_supports_common_modes_and_formats():
    image = generate_image(0)
    gray_levels = np.asarray(image.convert("L"))
    copies = [
        *(encode_image(image, format) for format in ("PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM")),
        *(encode_image(image.convert(mode), "PNG") for mode in ("P", "LA", "RGBA")),
        *(encode_image(image.convert(mode), "TIFF") for mode in ("CMYK", "LAB", "F", "I")),
        encode_image(image.convert("CMYK")),
        encode_image(image, progressive=True),
        encode_image(Image.fromarray(gray_levels.astype(np.uint16) * 257), "PNG"),
        encode_image(Image.fromarray(gray_levels.astype(np.float32) / 255), "TIFF"),
    ]
    assert cluster_values([*copies, encode_image(generate_image(1))], "images") == [0] * len(copies) + [1]
    assert all(decode_thumbnail(data, 48).shape == (32, 48, 3) for data in copies)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decoding_applies_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = generate_image(0)
    data = encode_image(image, format, exif=exif)
    image.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(image)
    assert cluster_values([data, encode_image(expected.copy(), "BMP")], "images") == [0, 0]
    assert decode_thumbnail(data, 48).shape == (expected.height // 4, expected.width // 4, 3)


def test_decoding_composites_transparency_onto_white():
    alpha = generate_image(0).convert("L")
    transparent = Image.new("RGBA", alpha.size, "black")
    transparent.putalpha(alpha)
    images = [encode_image(transparent, "PNG"), encode_image(ImageOps.invert(alpha)), encode_image(alpha)]
    assert cluster_values(images, "images") == [0, 0, 1]
    assert (decode_thumbnail(encode_image(Image.new("P", (9, 9)), "PNG", transparency=0), 3) == 255).all()


def test_search_ignores_uniform_images():
    uniform = [Image.new("RGB", size, color) for size in ((1, 1), (50, 40), (99, 99)) for color in ("white", "red")]
    noise = Image.fromarray(np.random.default_rng(0).integers(127, 130, (40, 40), np.uint8))
    with ListIndex(
        [*map(encode_image, uniform), encode_image(noise, "PNG"), encode_image(noise, "BMP")], "images"
    ) as index:
        assert len(index.find_spanning_pairs()) == len(index.unreadable_hashes) == 0


def make_png_with_declared_size(width, height):
    """Make a PNG of one pixel whose header declares another size."""
    data = encode_image(Image.new("1", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_index_counts_unreadable_images_without_warnings(capfd):
    image = generate_image(0)
    tiff = encode_image(image, "TIFF", compression="tiff_lzw")
    unreadable = [
        b"text",
        encode_image(image)[:900],
        tiff[:100] + b"\xff" * 1900 + tiff[2000:],
        encode_image(image, "EPS"),
        make_png_with_declared_size(10_000, 10_000),
        make_png_with_declared_size(10**5, 10**5),
    ]
    damaged_metadata = encode_image(image, exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xff")
    with ListIndex([encode_image(image), damaged_metadata, *unreadable], "images") as index:
        assert sorted(index.find_indices(index.unreadable_hashes)) == list(range(2, 2 + len(unreadable)))
        assert index.find_components().tolist() == [0, 0, *range(1, 1 + len(unreadable))]
    assert all(decode_thumbnail(data, 32) is None for data in unreadable)
    assert cluster_values(unreadable[:2], "images") == [0, 1]
    stdout, stderr = capfd.readouterr()
    # libtiff prints its errors, and Pillow has no option to disable that. No other output is allowed.
    assert (stdout, [line for line in stderr.splitlines() if "Using code not yet in table" not in line]) == ("", [])


def test_search_names_extra_without_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(MissingDependencyError, match=r'pip install "\.\[images\]"'):
        cluster_values([b"image"], "images")
