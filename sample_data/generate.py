"""Generate the sample data: synthetic video listings that reuse titles and thumbnails.

data.parquet and data.csv contain exact duplicates, and retyped.parquet contains near-duplicates.
"""

import io
import random
from itertools import combinations, product
from pathlib import Path

import polars as pl
from PIL import Image, ImageDraw

ROW_COUNT = 2000
TITLE_PREFIXES = [
    "How to fix",
    "Why I gave up on",
    "A week with",
    "The truth about",
    "Testing",
    "Ten tips for",
    "Restoring",
]
MODIFIERS = ["a cheap", "a vintage", "my first", "the smallest", "a homemade", "a broken", "a solar", "a folding"]
SUBJECTS_BY_TOPIC = {
    "cooking": ["wok", "pizza oven", "espresso machine", "bread maker", "smoker"],
    "outdoors": ["tent", "canoe", "camp stove", "bicycle", "telescope"],
    "tech": ["laptop", "3D printer", "drone", "keyboard", "camera"],
    "music": ["guitar", "synthesizer", "turntable", "drum kit"],
}
TITLE_SUFFIXES = ["", " (part 2)", " in winter", ", one year later", " on a budget", " at the café", " for beginners"]


def generate_listings() -> pl.DataFrame:
    """Generate `ROW_COUNT` shuffled listings, in campaigns of Pareto-distributed size."""
    rng = random.Random(7)
    titles_by_topic = {
        topic: [
            f"{prefix} {modifier} {subject}{suffix}"
            for prefix, modifier, subject, suffix in product(TITLE_PREFIXES, MODIFIERS, subjects, TITLE_SUFFIXES)
        ]
        for topic, subjects in SUBJECTS_BY_TOPIC.items()
    }
    for titles in titles_by_topic.values():
        rng.shuffle(titles)
    rows = []
    while len(rows) < ROW_COUNT:
        # The rows of a campaign combine a few titles and thumbnails, and have similar click-through rates.
        campaign_size = min(int(rng.paretovariate(1.4)), 40)
        topic = rng.choice(list(SUBJECTS_BY_TOPIC))
        campaign_titles = [titles_by_topic[topic].pop() for _ in range(campaign_size // 3 + 1)]
        thumbs = [f"thumbs/{rng.getrandbits(32):08x}.jpg" for _ in range(campaign_size // 3 + 1)]
        base_ctr = rng.betavariate(2, 30)
        for _ in range(campaign_size):
            title = rng.choice(campaign_titles)
            ctr = round(base_ctr * rng.lognormvariate(0, 0.15), 4)
            rows.append(
                {
                    "title": title.upper() if rng.random() < 0.04 else title,
                    "thumb": rng.choice(thumbs) if rng.random() > 0.03 else None,
                    "topic": topic,
                    "label": int(ctr > 0.09),
                    "ctr": ctr,
                }
            )
    rng.shuffle(rows)
    return pl.DataFrame(rows[:ROW_COUNT]).with_row_index("id", 1).cast({"id": pl.Int64})


def generate_thumbnail(rng: random.Random) -> Image.Image:
    """Draw random circles on a random background color."""
    image = Image.new("RGB", (64, 48), tuple(rng.choices(range(256), k=3)))
    for _ in range(14):
        x, y, radius = rng.randrange(64), rng.randrange(48), rng.randrange(4, 14)
        ImageDraw.Draw(image).circle((x, y), radius, tuple(rng.choices(range(256), k=3)))
    return image


def encode_jpeg(image: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()


def generate_near_duplicate_listings(listing_count: int = 150) -> pl.DataFrame:
    """Generate listings, a third of which have a near-duplicate with a typo in the title or a downscaled thumbnail."""
    rng = random.Random(7)
    subjects = [*topic_subjects for topic_subjects in SUBJECTS_BY_TOPIC.values()]
    rows = []
    for index, (first, second) in enumerate(rng.sample(list(combinations(subjects, 2)), listing_count)):
        title, image = (
            f"{rng.choice(MODIFIERS).capitalize()} {first} or {rng.choice(MODIFIERS)} {second}?",
            generate_thumbnail(rng),
        )
        rows.append({"title": title, "thumb": encode_jpeg(image, 60)})
        if index % 6 == 0:
            typo_index = rng.randrange(1, len(title) - 1)
            rows.append(
                {
                    "title": title[:typo_index] + title[typo_index + 1 :],
                    "thumb": encode_jpeg(generate_thumbnail(rng), 60),
                }
            )
        elif index % 6 == 1:
            rows.append({"title": f"Short {rng.getrandbits(32):08x}", "thumb": encode_jpeg(image.resize((48, 36)), 40)})
    rng.shuffle(rows)
    return pl.DataFrame(rows).with_row_index("id", 1).cast({"id": pl.Int64})


if __name__ == "__main__":
    generate_near_duplicate_listings().write_parquet(Path(__file__).with_name("retyped.parquet"))
    table = generate_listings()
    table.write_parquet(Path(__file__).with_name("data.parquet"))
    table.write_csv(Path(__file__).with_name("data.csv"))
