"""The programs that `--near` is measured against: splits by near-duplicates with rensa or imagehash, and SciPy.

Usage: python -m tests.bench.near_peers titles|documents|images INPUT OUT

Neither library verifies a pair exactly. The imports are lazy so that each program loads only the libraries that it
uses, and the processes that hash images load neither Polars nor SciPy's graph routines.
"""

import gc
import io
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
lazy import polars as pl
lazy from imagehash import phash
lazy from PIL import Image
lazy from rensa import RMinHash, RMinHashLSH
lazy from scipy.sparse import coo_matrix
lazy from scipy.sparse.csgraph import connected_components


def _find_minhash_pairs(values, extract_shingles, threshold, band_count, band_length):
    """Find the row pairs whose estimated Jaccard index is at least `threshold`, by MinHash with LSH banding."""
    texts = values.str.to_lowercase().str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ").str.strip_chars()
    signatures = RMinHash.from_token_sets(map(extract_shingles, texts.to_list()), band_count * band_length, 0)
    lsh_index = RMinHashLSH(threshold, band_count * band_length, band_count)
    lsh_index.insert_many(signatures)
    return [
        (row_index, candidate_index)
        for row_index, candidate_indices in enumerate(lsh_index.query_all(signatures))
        for candidate_index in candidate_indices
        if candidate_index < row_index and signatures[row_index].jaccard(signatures[candidate_index]) >= threshold
    ]


def _extract_character_trigrams(text):
    padded_text = f" {text} "
    return [padded_text[index : index + 3] for index in range(len(padded_text) - 2)]


def _extract_word_trigrams(text):
    words = text.split()
    return list(map(" ".join, zip(words, words[1:], words[2:], strict=False)))


def find_title_pairs(values):
    return _find_minhash_pairs(values, _extract_character_trigrams, 0.7, band_count=16, band_length=5)


def find_document_pairs(values):
    return _find_minhash_pairs(values, _extract_word_trigrams, 0.5, band_count=20, band_length=3)


def _compute_perceptual_hash(image_bytes):
    return int(str(phash(Image.open(io.BytesIO(image_bytes)))), 16)


def find_image_pairs(values):
    """Find the row pairs whose perceptual hashes are within a Hamming distance of 10, by comparing all pairs."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        hashes = np.fromiter(pool.map(_compute_perceptual_hash, values.to_list(), chunksize=200), np.uint64)
    return [
        (row_index, match_index)
        for row_index, row_hash in enumerate(hashes)
        for match_index in np.flatnonzero(np.bitwise_count(hashes[:row_index] ^ row_hash) <= 10)
    ]


def main(kind, input_path, output_directory):
    """Link the near-duplicates in the `value` column, and assign each component to test with probability 0.2."""
    gc.disable()
    frame = pl.read_parquet(input_path)
    find_pairs = {"titles": find_title_pairs, "documents": find_document_pairs, "images": find_image_pairs}[kind]
    left_indices, right_indices = np.array(find_pairs(frame["value"])).T
    graph = coo_matrix((np.ones(len(left_indices), bool), (left_indices, right_indices)), (len(frame), len(frame)))
    component_count, component_ids = connected_components(graph, directed=False)
    test_mask = (np.random.default_rng(0).random(component_count) < 0.2)[component_ids]
    Path(output_directory).mkdir(parents=True)
    frame.filter(~test_mask).write_parquet(f"{output_directory}/train.parquet", compression_level=1)
    frame.filter(test_mask).write_parquet(f"{output_directory}/test.parquet", compression_level=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
