"""The benchmark's input tables, which are generated on demand and cached in .bench/.

Each table generator takes a row count and yields the table as Polars frames, one per batch.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

BENCHMARK_DIRECTORY = Path(".bench")
BATCH_ROW_COUNT = 500_000


def _generate_words(rng, alphabet, word_count=20_000):
    return pl.Series(["".join(rng.choice(list(alphabet), length)) for length in rng.integers(3, 10, word_count)])


def _build_titles(title_ids, words, word_count):
    """Map each of `title_ids` to a pseudorandom title of `word_count` words. Equal ids give equal titles."""
    word_columns = pl.DataFrame(
        {str(seed): words.gather(pl.Series(title_ids).hash(seed) % len(words)) for seed in range(word_count)}
    )
    return word_columns.select(pl.concat_str(pl.all(), separator=" ").str.to_titlecase()).to_series()


def generate_items(row_count, alphabet="abcdefghiklmnoprstuvwy", title_word_count=7):
    """Generate the reference table: shuffled items in campaigns of heavy-tailed size that reuse titles and thumbs."""
    rng = np.random.default_rng(0)
    words = _generate_words(rng, alphabet)
    campaign_sizes = rng.zipf(2.2, row_count // 2 + 100).clip(max=min(20_000, max(1, row_count // 50)))
    campaign_sizes = np.append(campaign_sizes, np.ones(max(0, row_count - campaign_sizes.sum()), int))
    campaign_ids = np.arange(len(campaign_sizes), dtype=np.uint32).repeat(campaign_sizes)[:row_count]
    rng.shuffle(campaign_ids)
    for start in range(0, row_count, BATCH_ROW_COUNT):
        batch_campaign_ids = campaign_ids[start : start + BATCH_ROW_COUNT].astype(np.int64)
        batch_row_count = len(batch_campaign_ids)
        title_ids, thumb_ids = (
            batch_campaign_ids << 16
            | rng.integers(np.ceil(campaign_sizes[batch_campaign_ids] * distinct_fraction).astype(int))
            for distinct_fraction in (0.5, 0.4)
        )
        yield pl.DataFrame(
            {
                "id": np.arange(start, start + batch_row_count),
                "title": _build_titles(title_ids, words, title_word_count),
                "thumb": "https://img.example.com/v/" + pl.Series(thumb_ids).hash(9).cast(pl.String) + ".jpg",
                "label": rng.binomial(1, 0.1, batch_row_count).astype(np.int8),
                "ctr": rng.integers(100_000, size=batch_row_count) / 100_000,
                "views": rng.zipf(1.8, batch_row_count) % 1_000_000,
                "category": words.gather(rng.integers(40, size=batch_row_count)),
            }
        )


def derive_generator(*expressions, **named_expressions):
    """Return a table generator that applies `with_columns` to each batch of the reference table."""
    return lambda row_count: (
        batch.with_columns(*expressions, **named_expressions) for batch in generate_items(row_count)
    )


def generate_chain(row_count):
    """Generate one component that is a path graph, with its rows in shuffled order."""
    permutation = np.random.default_rng(0).permutation(row_count)
    for batch in generate_items(row_count):
        path_indices = pl.Series(permutation[batch["id"].to_numpy()])
        yield batch.with_columns(
            title=(path_indices // 2).cast(pl.String), thumb=((path_indices + 1) // 2).cast(pl.String)
        )


def generate_payloads(row_count):
    """Generate the reference table with 20 kB of image bytes and 20 kB of text in each row."""
    rng = np.random.default_rng(0)
    words = _generate_words(rng, "abcdefghiklmnoprstuvwy")
    for batch in generate_items(row_count):
        for chunk in batch.iter_slices(5000):
            texts = words.gather(rng.integers(len(words), size=2900 * chunk.height)).reshape((chunk.height, 2900))
            yield chunk.with_columns(
                image=pl.Series([rng.bytes(20_000) for _ in range(chunk.height)]), text=texts.arr.join(" ")
            )


def generate_wide_table(row_count):
    """Generate the reference table with 993 more columns, for a total of 1,000."""
    rng = np.random.default_rng(0)
    for batch in generate_items(row_count):
        for chunk in batch.iter_slices(20_000):
            yield chunk.hstack(pl.DataFrame(rng.integers(1000, size=(chunk.height, 993)) / 10))


def generate_features(row_count):
    """Generate the reference table with 50 more columns of normally distributed floats."""
    rng = np.random.default_rng(0)
    for batch in generate_items(row_count):
        yield batch.hstack(pl.DataFrame(rng.standard_normal((batch.height, 50))))


def generate_ratings(row_count):
    """Generate one giant component of users and films. Most ratings are within the user's region."""
    rng = np.random.default_rng(0)
    user_ids = rng.integers(row_count // 50, size=row_count)
    region_ids = np.where(rng.random(row_count) < 0.9, user_ids % 20, rng.integers(20, size=row_count))
    film_ids = (rng.random(row_count) ** 3 * (row_count // 2000)).astype(int) * 20 + region_ids
    yield pl.DataFrame({"id": np.arange(row_count), "user": user_ids, "film": film_ids})


def generate_sparse_graph(row_count):
    """Generate one giant component with no community structure, which is the slowest kind to cut."""
    user_ids, film_ids = np.random.default_rng(0).integers(row_count // 5, size=(2, row_count))
    yield pl.DataFrame({"id": np.arange(row_count), "user": user_ids, "film": film_ids})


def generate_predictions(row_count):
    """Generate binary labels `y`, noisy predictions `p` and a key `g`."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=row_count)
    yield pl.DataFrame(
        {"y": labels, "p": labels + rng.standard_normal(row_count), "g": rng.integers(row_count // 3, size=row_count)}
    )


def generate_classes(row_count):
    """Generate a key `g` and a label `y` that has one class per ten rows."""
    group_ids = np.random.default_rng(0).integers(row_count // 2, size=row_count)
    yield pl.DataFrame({"y": "class " + pl.Series(group_ids % (row_count // 10)).cast(pl.String), "g": group_ids})


ID, TITLE, THUMB = pl.col("id"), pl.col("title"), pl.col("thumb")
TABLE_GENERATORS = {
    "items": generate_items,
    "integers": derive_generator(title=TITLE.hash() // 4096, thumb=THUMB.hash() // 4096),
    "foreign": lambda row_count: generate_items(row_count, "абвгдежзиклмнопрстéüß水火"),
    "accents": derive_generator(title=pl.when(TITLE.hash() % 30 == 0).then(TITLE + " Café’s").otherwise(TITLE)),
    "chinese": lambda row_count: (
        batch.with_columns(TITLE.str.replace(" ", "，").str.replace_all(" ", ""))
        for batch in generate_items(row_count, "的一是在不了有和人中大为上个国我以要他时来用", title_word_count=4)
    ),
    "documents": lambda row_count: generate_items(row_count, title_word_count=300),
    "six-keys": derive_generator(
        *((column.hash(index) // 4096).alias(f"k{index}") for index, column in enumerate([TITLE, THUMB] * 2))
    ),
    "distinct": derive_generator(title=TITLE + ID.cast(pl.String), thumb=THUMB + ID.cast(pl.String)),
    "half": derive_generator(thumb=pl.when(ID % 2 == 0).then(pl.lit("none.jpg")).otherwise(THUMB)),
    "lists": derive_generator(links=pl.concat_list(TITLE, THUMB)),
    "categories": derive_generator(pl.col("category").cast(pl.Categorical)),
    "commas": derive_generator(
        title=pl.when(TITLE.hash() % 5 == 0).then(TITLE.str.replace(" ", ", ")).otherwise(TITLE)
    ),
    "structs": lambda row_count: (
        batch.with_columns(meta=pl.struct(TITLE, THUMB)).drop(TITLE, THUMB) for batch in generate_items(row_count)
    ),
    "classes": generate_classes,
    "chain": generate_chain,
    "payload": generate_payloads,
    "columns": generate_wide_table,
    "features": generate_features,
    "times": derive_generator(seen=(ID.hash() % 10**14 + 16 * 10**14).cast(pl.Datetime("us"))),
    "ratings": generate_ratings,
    "sparse": generate_sparse_graph,
    "predictions": generate_predictions,
}


def prepare_input(shape, row_count, layout="parquet"):
    """Return the path of a table of `shape`, a key of `TABLE_GENERATORS`, and generate it unless it is cached.

    `layout` is parquet, large-groups, one-group, files, arrow, jsonl, csv, files.csv or bare.csv (minimal quoting).
    """
    path = BENCHMARK_DIRECTORY / f"{shape}-{row_count}.{layout}"
    if not path.exists():
        BENCHMARK_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = path.with_name("draft")
        _write_batches(TABLE_GENERATORS[shape](row_count), row_count, layout, temporary_path)
        temporary_path.rename(path)
    return str(path)


def _write_batches(batches, row_count, layout, path):
    """Write `batches` to `path`, which is a directory of about 5,000 files if `layout` starts with "files"."""
    tables = (batch.to_arrow() for batch in batches)
    if row_group_size := {"one-group": row_count, "large-groups": 1 << 20}.get(layout):
        pq.write_table(pa.concat_tables(tables), path, row_group_size=row_group_size, compression="zstd")
    elif layout == "jsonl":
        pl.concat(batches).write_ndjson(path)
    elif layout == "arrow":
        pl.concat(batches).write_ipc(path)
    elif layout == "bare.csv":
        pl.concat(batches).write_csv(path)
    elif layout.startswith("files"):
        path.mkdir()
        full_table, file_row_count = pa.concat_tables(tables), max(1, row_count // 5000)
        for start in range(0, row_count, file_row_count):
            if layout == "files":
                pq.write_table(
                    full_table.slice(start, file_row_count), path / f"{start:09}.parquet", compression="zstd"
                )
            else:
                pyarrow.csv.write_csv(full_table.slice(start, file_row_count), path / f"{start:09}.csv")
    else:
        first_table = next(tables)
        with (
            pyarrow.csv.CSVWriter(path, first_table.schema)
            if layout == "csv"
            else pq.ParquetWriter(path, first_table.schema, compression="zstd") as writer
        ):
            writer.write_table(first_table)
            for table in tables:
                writer.write_table(table)
