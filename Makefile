PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-fast lint docs

run: .venv/installed
	$(BIN)/search start --taxonomy reweighting

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

test-fast: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow' -k 'not json_and_csv'

docs: .venv/installed
	$(BIN)/python -m docs.generate

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
