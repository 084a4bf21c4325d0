"""The `score` command: metrics with confidence intervals that allow for dependent rows. Start at pipeline.py."""
