PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/.product
	$(BIN)/splitkit split sample_data/data.parquet --keys title,thumb --test 0.2 --force

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

bench: .venv/.dev
	$(BIN)/python -m tests.bench $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[all,dev]"
	touch $@ .venv/.product
