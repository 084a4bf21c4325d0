"""Near-duplicate search over text, images and vectors, by locality-sensitive hashing (LSH).

`signatures.compute_signatures` reduces each batch of values to signatures, and `index.SimilarityIndex` collects and
searches them. A pair is reported if it passes three tests, from the cheapest to the most expensive:

1. LSH banding: the two values have the same key in at least one band (`lsh_tables`).
2. Hamming filter: their bit sketches differ in few enough bits (`hamming_filter`).
3. Verification: their exact score reaches the threshold (`minhash`, `hyperplane_lsh` or `perceptual_hash`).
"""
