PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
HARDWARE ?= zerogpu

.PHONY: run test lint bench space

run: .venv/.installed
	$(BIN)/textgen app

test: .venv/.installed-dev
	$(BIN)/python -m compileall -q textgen  # once, not in each process that a test starts
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks

space:
	@$(PYTHON) space/stage.py $(HARDWARE)

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q -r requirements.txt -e ".[dev]"
	touch $@
