"""The first pass: every kind of key ends as (row, hash) pairs."""
