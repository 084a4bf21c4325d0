"""The benchmark, which `make bench` runs. No test runs it at full size."""
