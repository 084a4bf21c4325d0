"""Synthetic tables with the structure of well-known data sets, and the keys that each should be split by."""

import io
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from PIL import Image


def generate_words(rng, count, length=7):
    return ["".join(letters) for letters in rng.choice(list("etaoinshrdlucmfwyp"), (count, length))]


def generate_sentences(rng, count, length=9):
    vocabulary = np.array(generate_words(rng, 3000, 5))
    return [" ".join(words) for words in rng.choice(vocabulary, (count, length))]


def generate_group_ids(rng, group_count, mean_size=2.0):
    """Return the group ID of each row, shuffled. Group sizes follow a geometric distribution."""
    return rng.permutation(np.repeat(np.arange(group_count), rng.geometric(1 / mean_size, group_count)))


def generate_jpeg(rng, quality=90, pixels=None):
    pixels = rng.integers(256, size=(8, 8), dtype=np.uint8) if pixels is None else pixels
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def make_lesion_frame(rng):
    lesion_ids = generate_group_ids(rng, 1500, 1.4)
    return pl.DataFrame(
        {
            "lesion_id": [f"HAM_{number:07}" for number in lesion_ids],
            "image_id": [f"ISIC_{24306 + number:07}" for number in rng.permutation(len(lesion_ids))],
            "dx": rng.choice(["nv", "mel", "bkl", "bcc"], 1500, p=[0.7, 0.15, 0.1, 0.05])[lesion_ids],
            "age": (rng.integers(0, 18, 1500) * 5.0)[lesion_ids],
            "sex": rng.choice(["male", "female", "unknown"], 1500, p=[0.5, 0.49, 0.01])[lesion_ids],
            "localization": rng.choice(generate_words(rng, 15), 1500)[lesion_ids],
        }
    )


def make_measurement_frame(rng, row_count=3000):
    return pl.DataFrame(
        {
            "row": np.arange(row_count),
            "age": rng.integers(18, 90, row_count),
            "height": rng.normal(170, 10, row_count).astype(int),
            "views": rng.zipf(1.8, row_count) % 10**6,
            "likes": rng.lognormal(5, 1.5, row_count).astype(int),
            "visits": rng.poisson(40, row_count),
            "score": rng.integers(0, 101, row_count),
            "price": rng.lognormal(3, 1, row_count).round(2),
            "salary": rng.normal(60, 15, row_count).astype(int) * 1000,
            "cents": rng.lognormal(3, 1, row_count).astype(int) * 100 + 99,
            "year": rng.integers(1950, 2024, row_count),
            "gain": np.where(rng.random(row_count) < 0.9, 0, rng.lognormal(8, 1, row_count).astype(int)),
            "pixel": rng.integers(0, 256, row_count),
            "fee": [f"${amount:.2f}" for amount in rng.integers(4, 4000, row_count) / 4],
            "country": rng.choice(generate_words(rng, 50), row_count),
            "grade": rng.choice([letter + digit for letter in "ABCDEFG" for digit in "12345"], row_count),
            "genres": ["|".join(rng.choice(list("abcdefghijkl"), rng.integers(1, 5), False)) for _ in range(row_count)],
        }
    )


def make_patient_frame(rng):
    patient_ids = generate_group_ids(rng, 600, 3)
    return pl.DataFrame(
        {
            "patient": rng.choice(10**8, 600, False)[patient_ids],
            "age": rng.integers(18, 90, 600)[patient_ids],
            "pressure": rng.normal(120, 15, len(patient_ids)).astype(int),
            "sick": rng.integers(2, size=len(patient_ids)),
        }
    )


def make_customer_frame(rng, row_count=5000):
    return pl.DataFrame({"customer": rng.integers(1, 801, row_count), "items": rng.geometric(0.1, row_count)})


def make_engine_frame(rng):
    lifetimes = rng.integers(130, 360, 100)
    cycles = np.concatenate([np.arange(1, lifetime + 1) for lifetime in lifetimes])
    return pl.DataFrame(
        {
            "unit": np.repeat(np.arange(1, 101), lifetimes),
            "cycle": cycles,
            "heat": rng.normal(390, 2, len(cycles)).round(),
        }
    )


def make_question_pair_frame(rng, row_count=3000):
    questions = np.array(generate_sentences(rng, 20_000))
    left_indices, right_indices = rng.integers(20_000, size=(2, row_count))
    return pl.DataFrame(
        {
            "question1": questions[left_indices],
            "question2": questions[right_indices],
            "is_duplicate": rng.integers(2, size=row_count),
        }
    )


def make_transfer_frame(rng, row_count=2000):
    accounts = rng.choice(10**9, 20_000, False)
    return pl.DataFrame({"payer": rng.choice(accounts, row_count), "payee": rng.choice(accounts, row_count)})


def make_tile_frame(rng):
    slide_ids = generate_group_ids(rng, 40, 30)
    names = [f"slide_{number}_tile_{row}.png" for row, number in enumerate(slide_ids)]
    return pl.DataFrame({"file": names, "tumour": rng.integers(2, size=len(slide_ids))})


def make_pet_frame(rng, row_count=1000):
    labels = rng.choice(["cat", "dog"], row_count)
    return pl.DataFrame(
        {"file": [f"train/{label}/{label}_{row}.jpg" for row, label in enumerate(labels)], "label": labels}
    )


def make_chat_frame(rng):
    prompts = np.array(generate_sentences(rng, 700))[generate_group_ids(rng, 700, 1.5)]
    turns = [
        [
            {"role": "system", "content": "You are a helpful assistant."},
            {"role": "user", "content": prompt},
            {"role": "assistant", "content": "I cannot help with that." if rng.random() < 0.3 else answer},
        ]
        for prompt, answer in zip(prompts.tolist(), generate_sentences(rng, len(prompts)), strict=True)
    ]
    return pl.DataFrame({"messages": turns, "embedding": rng.random((len(turns), 8)).tolist()})


def make_transaction_frame(rng, row_count=6000):
    start = datetime(2024, 1, 1)
    return pl.DataFrame(
        {
            "user": [f"U{number:05}" for number in rng.integers(300, size=row_count)],
            "merchant": rng.choice(10**6, 150, False)[rng.integers(150, size=row_count)],
            "amount": rng.lognormal(3, 1, row_count).round(2),
            "time": [start + timedelta(seconds=int(second)) for second in rng.integers(10**7, size=row_count)],
        }
    )


def make_paper_frame(rng, row_count=800):
    people = [
        f"{first} {last}" for first, last in zip(generate_words(rng, 4000), generate_words(rng, 4000), strict=True)
    ]
    teams = [rng.choice(people, rng.integers(1, 4)).tolist() for _ in range(row_count)]
    return pl.DataFrame({"authors": ["; ".join(team) for team in teams], "title": generate_sentences(rng, row_count)})


def make_cover_frame(rng, row_count=1500):
    urls = np.array([f"https://example.com/{number}.jpg" for number in rng.integers(5000, size=row_count)], object)
    urls[rng.random(row_count) < 0.3] = "https://example.com/assets/nophoto.png"
    return pl.DataFrame({"cover": urls.tolist(), "pages": rng.normal(300, 60, row_count).astype(int)})


def make_paraphrase_frame(rng):
    texts = generate_sentences(rng, 900)
    texts += [f"{text} please" for text in texts[:200]]
    return pl.DataFrame({"text": texts, "intent": rng.choice(generate_words(rng, 30), len(texts))})


def make_photo_frame(rng):
    originals = rng.integers(256, size=(60, 8, 8), dtype=np.uint8)
    files = [generate_jpeg(rng, 90, pixels) for pixels in originals] + [
        generate_jpeg(rng, 50, pixels) for pixels in originals[:15]
    ]
    return pl.DataFrame({"image": [{"bytes": file, "path": None} for file in files]})


def make_duplicate_row_frame(rng):
    frame = pl.DataFrame(rng.normal(size=(400, 4)).round(1), orient="row")
    return pl.concat([frame, frame.head(40)])


EXPECTED_KEYS = {
    make_lesion_frame: ["lesion_id"],
    make_measurement_frame: [],
    make_patient_frame: ["patient"],
    make_customer_frame: ["customer"],
    make_engine_frame: ["unit"],
    make_question_pair_frame: ["question1=question2"],
    make_transfer_frame: ["payer=payee"],
    make_tile_frame: ["file"],
    make_pet_frame: [],
    make_chat_frame: ["messages[role=user].content"],
    make_transaction_frame: ["user"],
    make_paper_frame: ["authors"],
    make_cover_frame: ["cover"],
    make_paraphrase_frame: ["text"],
    make_photo_frame: ["image"],
    make_duplicate_row_frame: ["*"],
}


def make_seeded_frame(frame_factory, seed=0):
    return frame_factory(np.random.default_rng(seed))
