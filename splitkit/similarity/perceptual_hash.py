"""The similarity of images, searched by a DCT perceptual hash.

Each image is reduced to a small grayscale square. The hash bits are the signs of the low-frequency coefficients of its
discrete cosine transform (DCT). The exact score is the weighted correlation of those coefficients, maximized over a few
crops and a brightness correction. Pixel arrays have the shape (image count, `IMAGE_SIZE`, `IMAGE_SIZE`).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl

from splitkit.core.arrays import AnyArray, BoolArray, Float64Array, IntArray
from splitkit.core.seeding import compute_splitmix64
from splitkit.similarity.hamming_filter import HammingSketches
from splitkit.similarity.hyperplane_lsh import HyperplaneMetric
from splitkit.similarity.image_decoding import PixelArray, decode_grayscale_views
from splitkit.similarity.metric import ValueSignatures
from splitkit.similarity.record_store import RecordArray, pack_matrix, unpack_matrix

IMAGE_SIZE = 32
FREQUENCY_COUNT = 16
SKETCH_BIT_COUNT = 256
# The fractions that are removed from the start and the end of one axis. The two axes together give 25 crops.
CROP_FRACTIONS = ((0, 0), (0.04, 0), (0, 0.04), (0.02, 0.02), (0.045, 0.045))
MAX_GAIN = 1.6
SATURATION_LEVEL = 240
# A pair is rejected early if its lowest frequencies score more than this far below the threshold.
COARSE_SCORE_MARGIN = 0.15
# An image whose gray levels have a smaller standard deviation is uniform, and gets no signature.
MIN_CONTRAST = 2
MAX_IMAGES_PER_CHUNK = 128
# The hash bits do not compensate for a crop, so they agree as if the cosine were this fraction of the score.
COSINE_PER_SCORE = 0.83

_SQUARED_FREQUENCIES = np.add.outer(np.arange(FREQUENCY_COUNT) ** 2, np.arange(FREQUENCY_COUNT) ** 2)
# The flat indices of the coefficients by ascending frequency, without the DC coefficient.
_FREQUENCY_ORDER = np.argsort(_SQUARED_FREQUENCIES.ravel(), kind="stable")[1:]


class ImageMetric(HyperplaneMetric):
    """The correlation of the DCT coefficients of two images. A record is the pixels of one grayscale view."""

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold, SKETCH_BIT_COUNT, COSINE_PER_SCORE)
        # Each band is a random sample of the most stable bits: the lower half of the frequencies of each plane.
        stable_bits = np.r_[0:64, 128:160, 192:224]
        sort_keys = compute_splitmix64(np.arange(self._band_count * len(stable_bits))).reshape(self._band_count, -1)
        self._band_bit_indices = stable_bits[np.argsort(sort_keys)[:, : self._band_length]].ravel()

    def iterate_index_chunks(self, values: pl.Series) -> Iterator[IntArray]:
        """Yield chunks of at most about 8 MiB of encoded images."""
        mean_size = values.bin.size().to_numpy().mean()
        length = int(np.clip((8 << 20) // (mean_size + 1), 1, MAX_IMAGES_PER_CHUNK))
        return (np.arange(start, min(start + length, len(values))) for start in range(0, len(values), length))

    def compute_signatures(self, values: pl.Series) -> ValueSignatures:
        indices, pixels = decode_grayscale_views(values.to_list(), IMAGE_SIZE)
        unreadable_indices = np.setdiff1d(np.arange(len(values)), indices)
        contrast_mask = pixels.std(axis=(1, 2)) >= MIN_CONTRAST
        indices, pixels = indices[contrast_mask], pixels[contrast_mask]
        bits = _compute_hash_bits(pixels.astype(np.float32))
        return ValueSignatures(
            indices,
            self._pack_band_keys(bits[:, self._band_bit_indices]),
            HammingSketches.from_bits(bits, self.radius_scale),
            pack_matrix(pixels.reshape(-1, IMAGE_SIZE**2)),
            tuple(unreadable_indices.tolist()),
        )

    def compute_scores(self, left: RecordArray, right: RecordArray) -> Float64Array:
        """Score each pair in both directions, because either image can be the cropped or brightened copy."""
        left_pixels, right_pixels = (
            unpack_matrix(records, np.uint8).reshape(-1, IMAGE_SIZE, IMAGE_SIZE) for records in (left, right)
        )
        bases = _build_crop_bases()
        # The coarse score uses a quarter of the coefficients, in float32. That rounding affects few pairs.
        coarse_bases = bases[:, : FREQUENCY_COUNT // 2].astype(np.float32)
        scores = np.zeros(len(left))
        for sources, targets in (left_pixels, right_pixels), (right_pixels, left_pixels):
            candidate_mask = _correlate_crops(sources, targets, coarse_bases) >= self.threshold - COARSE_SCORE_MARGIN
            crop_scores = _correlate_crops(sources[candidate_mask], targets[candidate_mask], bases)
            scores[candidate_mask] = np.maximum(scores[candidate_mask], crop_scores)
            # Brightening changes the correlation only where it saturates highlights, so saturate the darker image too.
            saturated_mask = _measure_saturation(targets) > _measure_saturation(sources) + 0.05
            brightened = _match_brightness(sources[saturated_mask], targets[saturated_mask])
            brightened_scores = _correlate_crops(brightened, targets[saturated_mask], bases[:1])
            scores[saturated_mask] = np.maximum(scores[saturated_mask], brightened_scores)
        return scores.round(6)


@cache
def _build_crop_bases() -> Float64Array:
    """Build the DCT basis of each crop, with shape (crop count, frequency count, `IMAGE_SIZE`)."""
    return np.array([_build_dct_basis(*fractions) for fractions in CROP_FRACTIONS])


def _build_dct_basis(start_fraction: float, end_fraction: float) -> AnyArray:
    """Build the matrix that computes the DCT of a row of pixels, with these fractions of its ends removed."""
    # A crop can end inside a pixel, so each pixel is the mean of 200 samples.
    sample_positions = (np.arange(IMAGE_SIZE * 200) + 0.5) / (IMAGE_SIZE * 200)
    positions = (sample_positions - start_fraction) / (1 - start_fraction - end_fraction)
    cosines = np.cos(np.pi * np.arange(FREQUENCY_COUNT)[:, None] * positions) * ((positions > 0) & (positions < 1))
    cosines[0] /= np.sqrt(2)
    # Products of integers sum exactly, in whichever order BLAS adds them.
    return np.asarray(np.rint(cosines.reshape(FREQUENCY_COUNT, IMAGE_SIZE, -1).mean(axis=2) * 4096))


def _compute_dct(pixels: AnyArray, basis: AnyArray) -> AnyArray:
    """Compute the two-dimensional DCT of each image, after subtracting its rounded mean."""
    pixels = pixels.astype(basis.dtype)
    pixels -= np.rint(pixels.mean(axis=(1, 2), keepdims=True))
    return np.asarray(basis @ pixels @ np.ascontiguousarray(basis.T))


def _compute_hash_bits(pixels: AnyArray) -> BoolArray:
    """Return the signs of the lowest coefficients of three planes: the pixels, and their two gradient magnitudes.

    The gradients are included because they are more robust to a crop.
    """
    # A crop changes the coefficients least in the sum of all the bases.
    basis = _build_crop_bases().sum(axis=0)
    vertical, horizontal = (np.rint(16 * np.sqrt(np.abs(gradient))) for gradient in np.gradient(pixels, axis=(1, 2)))
    plane_bits = [
        _compute_dct(plane, basis).reshape(-1, FREQUENCY_COUNT**2)[:, _FREQUENCY_ORDER[:bit_count]] > 0
        for plane, bit_count in ((pixels, 128), (vertical, 64), (horizontal, 64))
    ]
    return np.ascontiguousarray(np.hstack(plane_bits))


def _correlate_crops(sources: AnyArray, targets: AnyArray, bases: AnyArray) -> Float64Array:
    """Return the highest correlation of each target with any crop of its source. `bases[0]` must be uncropped.

    Coefficients are weighted by frequency, because otherwise any two images with a bright sky would be similar.
    """
    crop_count, frequency_count, _ = bases.shape
    weights = _SQUARED_FREQUENCIES[:frequency_count, :frequency_count].astype(bases.dtype)
    # One transform with the stacked bases covers every combination of a vertical and a horizontal crop.
    source_dct = _compute_dct(sources, bases.reshape(-1, IMAGE_SIZE))
    source_dct = source_dct.reshape(-1, crop_count, frequency_count, crop_count, frequency_count)
    source_dct = source_dct.swapaxes(2, 3).reshape(-1, crop_count**2, frequency_count**2)
    target_dct = _compute_dct(targets, bases[0]).reshape(-1, frequency_count**2, 1)
    products = (source_dct @ (target_dct * weights.reshape(-1, 1)))[:, :, 0]
    source_norms = np.sqrt(np.square(source_dct) @ weights.ravel())
    target_norms = np.sqrt(weights.ravel() @ np.square(target_dct))
    return np.asarray((products / (source_norms * target_norms).clip(min=1)).max(axis=1))


def _measure_saturation(pixels: PixelArray) -> Float64Array:
    """Return the fraction of saturated pixels in each image."""
    return np.asarray((pixels >= SATURATION_LEVEL).mean(axis=(1, 2)))


def _match_brightness(sources: PixelArray, targets: PixelArray) -> Float64Array:
    """Brighten each source, by at most `MAX_GAIN`, until the 10th percentile of its gray levels equals its target's."""
    source_levels, target_levels = (
        np.sort(pixels.reshape(-1, IMAGE_SIZE**2), kind="stable")[:, IMAGE_SIZE**2 // 10, None, None] + 1.0
        for pixels in (sources, targets)
    )
    gains = (target_levels / source_levels).clip(1, MAX_GAIN)
    return np.asarray(np.rint(sources * gains).clip(max=255))
