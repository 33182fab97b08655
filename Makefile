PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint soak benchmark test-vllm record-vllm

install: .venv/installed-all

demo: install
	@$(BIN)/club demo

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-dev
	SOAK=1 $(BIN)/pytest -n 3 tests/switching/test_soak.py tests/switching/test_every_step.py

benchmark: .venv/installed-dev
	for name in downtime crash read_ahead startup gateway; do $(BIN)/python -m benchmarks.$$name || exit; done

test-vllm: .venv/installed-dev
	$(BIN)/pytest -m vllm

record-vllm: .venv/installed-dev
	RECORD_VLLM=1 $(BIN)/pytest -m vllm

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
