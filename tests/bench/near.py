"""The benchmark suites for `--near`, and their inputs.

Each value generator returns `original_count` original values, and then a near-duplicate for each of `source_indices`.
"""

import io
import sys
from functools import partial

import numpy as np
import polars as pl
from PIL import Image

from tests.bench.measure import OUTPUT_DIRECTORY, BenchmarkCase, build_cli_case, build_split_verifier
from tests.bench.workloads import BENCHMARK_DIRECTORY
from tests.similarity.support import crop_image, encode_image, generate_image

# English letter frequencies, in thousandths, make the trigram distribution about as skewed as that of real text.
LETTERS = "etaoinshrdlcumwfgypbvk"
LETTER_FREQUENCIES = np.array([127, 91, 82, 75, 70, 67, 63, 61, 60, 43, 40, 28, 28, 24, 24, 22, 20, 20, 19, 15, 10, 8])
VOCABULARY_SIZE = 30_000
CHUNK_WORD_COUNT = 4_000_000


def _generate_vocabulary(rng):
    """Generate words in descending order of frequency. The most frequent words are the shortest."""
    lengths = np.log2(np.arange(VOCABULARY_SIZE) + 4) * rng.uniform(0.4, 0.8, VOCABULARY_SIZE)
    probabilities = LETTER_FREQUENCIES / LETTER_FREQUENCIES.sum()
    return pl.Series(["".join(rng.choice(list(LETTERS), 1 + int(length), p=probabilities)) for length in lengths])


def _sample_word_indices(rng, shape):
    """Sample vocabulary indices by Zipf's law, with the first few ranks flattened."""
    return (5 * (VOCABULARY_SIZE / 5) ** rng.random(shape, np.float32) - 5).astype(np.uint16)


def _join_words(vocabulary, word_indices):
    """Build one text from each row of the matrix `word_indices`."""
    chunks = np.array_split(word_indices, 1 + word_indices.size // CHUNK_WORD_COUNT)
    return pl.concat(vocabulary.gather(chunk.ravel()).reshape(chunk.shape).arr.join(" ") for chunk in chunks)


def generate_titles(original_count, source_indices, rng):
    """Generate texts of 9 words. Each near-duplicate has one character replaced."""
    texts = _join_words(_generate_vocabulary(rng), _sample_word_indices(rng, (original_count, 9)))
    source_texts = texts.gather(source_indices)
    typo_indices = (source_texts.str.len_chars() * pl.Series(rng.random(len(source_indices)))).cast(pl.Int64)
    return texts.append(source_texts.str.head(typo_indices) + "q" + source_texts.str.slice(typo_indices + 1))


def generate_documents(original_count, source_indices, rng):
    """Generate texts of 300 words. Each near-duplicate has about 5% of its words replaced."""
    originals, shape = _sample_word_indices(rng, (original_count, 300)), (len(source_indices), 300)
    duplicates = np.where(rng.random(shape) < 0.05, _sample_word_indices(rng, shape), originals[source_indices])
    return _join_words(_generate_vocabulary(rng), np.vstack([originals, duplicates]))


def generate_images(original_count, source_indices, rng):
    """Generate JPEG images. Each near-duplicate is cropped by up to 5% per axis, resized, and encoded at quality 40."""
    # Noise gives the images the file size, and therefore the decoding time, of photographs.
    noise = Image.fromarray(rng.integers(256, size=(256, 384, 3), dtype=np.uint8))
    originals = [
        encode_image(Image.blend(generate_image(seed, noise.size), noise, 0.1), quality=85)
        for seed in range(original_count)
    ]
    duplicates = []
    for source_index in source_indices:
        image = crop_image(Image.open(io.BytesIO(originals[source_index])), *rng.random(4) * 0.025)
        size = np.array(image.size) * rng.uniform(0.5, 1.2)
        duplicates.append(encode_image(image.resize(size.astype(int).tolist()), quality=40))
    return pl.Series(originals + duplicates)


def generate_vectors(original_count, source_indices, rng):
    """Generate vectors of 384 dimensions. Each near-duplicate has a cosine similarity of about 0.98 to its source."""
    originals = rng.standard_normal((original_count, 384), np.float32)
    duplicates = originals[source_indices] + rng.standard_normal((len(source_indices), 384), np.float32) / 5
    return pl.Series(np.vstack([originals, duplicates]))


def generate_template_texts(template, original_count, source_indices, rng):
    """Fill `template` with two random numbers per text. Each near-duplicate has a period appended."""
    numbers = rng.integers(10_000, 100_000, (original_count, 2))
    texts = pl.Series([template.format(*pair) for pair in numbers.tolist()])
    return texts.append(texts.gather(source_indices) + ".")


VALUE_GENERATORS = frozendict(
    titles=generate_titles,
    documents=generate_documents,
    images=generate_images,
    vectors=generate_vectors,
    # The constant text is too short to link the rows, so the search has to reject every pair.
    short_template=partial(generate_template_texts, "Invoice {} for order {}"),
    # The constant text is long enough to link all rows.
    long_template=partial(
        generate_template_texts, "Your invoice {} for order {} is attached. Thank you for shopping with us"
    ),
)


def prepare_near_input(kind, row_count):
    """Return the path of a table of `kind`, a key of `VALUE_GENERATORS`, and generate it unless it is cached.

    A tenth of the rows are near-duplicates. The `source` column has the id of their original row, and -1 in other rows.
    """
    path = BENCHMARK_DIRECTORY / f"near-{kind}-{row_count}.parquet"
    if not path.exists():
        BENCHMARK_DIRECTORY.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        original_count = row_count - row_count // 10
        source_indices = rng.choice(original_count, row_count // 10, replace=False)
        values = VALUE_GENERATORS[kind](original_count, source_indices, rng)
        frame = pl.DataFrame(
            {"id": np.arange(row_count), "value": values, "source": np.r_[np.full(original_count, -1), source_indices]}
        )
        temporary_path = path.with_name("draft")
        frame.write_parquet(temporary_path, row_group_size=2000 if kind == "images" else None)
        temporary_path.rename(path)
    return str(path)


def verify_recall(label, row_count, min_recall):
    """Estimate the fraction of near-duplicates that were linked, print it, and assert that it reaches `min_recall`."""
    build_split_verifier(row_count)()
    train_frame, test_frame = (
        pl.read_parquet(f"{OUTPUT_DIRECTORY}/{name}.parquet", columns=["id", "source"]) for name in ("train", "test")
    )
    separated_count = (
        np.isin(train_frame["source"], test_frame["id"]).sum() + np.isin(test_frame["source"], train_frame["id"]).sum()
    )
    # An 80:20 split separates only 32% of the unlinked pairs. The other 68% are in one split by chance.
    recall = 1 - separated_count / (row_count // 10) / 0.32
    print(f"{label} linked about {recall:.2%} of the copies", flush=True)
    assert recall >= min_recall


def build_near_case(label, kind, row_count):
    input_path = prepare_near_input(kind, row_count)
    arguments = "split", input_path, "--keys", "value", "--near", "value", "--out", OUTPUT_DIRECTORY
    return build_cli_case(label, *arguments, verifier=partial(verify_recall, label, row_count, min_recall=0.98))


def build_near_peer_case(label, kind, row_count):
    command = [
        sys.executable,
        "-m",
        "tests.bench.near_peers",
        kind,
        prepare_near_input(kind, row_count),
        OUTPUT_DIRECTORY,
    ]
    return BenchmarkCase(label, command, verifier=partial(verify_recall, label, row_count, min_recall=0))


def build_near_suite(base_row_count):
    """Compare `--near` with rensa on titles and documents, and with imagehash on images."""
    for kind, divisor, library in ("titles", 10, "rensa"), ("documents", 200, "rensa"), ("images", 500, "imagehash"):
        row_count = base_row_count // divisor
        yield (
            f"{row_count:,} {kind}",
            [build_near_case("splitkit", kind, row_count), build_near_peer_case(f"{library} + SciPy", kind, row_count)],
        )


def build_near_shapes_suite(base_row_count):
    """Measure `--near` on templated texts and on vectors, and its scaling with the number of titles."""
    row_count = base_row_count // 100
    # A single component cannot be split, so this case measures `report`.
    giant_case = build_cli_case(
        "a template that links",
        "report",
        prepare_near_input("long_template", row_count),
        "--keys",
        "value",
        "--near",
        "value",
    )
    yield (
        f"{row_count:,} rows",
        [
            build_near_case("titles", "titles", row_count),
            build_near_case("a template that does not link", "short_template", row_count),
            giant_case,
            build_near_case("vectors of 384 numbers", "vectors", row_count),
        ],
    )
    yield (
        "Titles",
        [build_near_case(f"{size:,} rows", "titles", size) for size in (base_row_count // 10, base_row_count)],
    )
