PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo quick test lint soak benchmark test-agents test-current test-kubernetes test-model test-offload test-vllm record-vllm

install: .venv/installed-all

demo: install
	@$(BIN)/club demo

quick: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and not vllm and not kubernetes'

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/installed-dev
	SOAK=1 $(BIN)/pytest -n 3 $$(grep -rl --include='test_*.py' IS_WHOLE tests)

benchmark: .venv/installed-dev
	for name in downtime crash read_ahead startup gateway embeddings agent grammar think_formats keep_cache wake; do $(BIN)/python -m benchmarks.$$name || exit; done

test-agents: .venv/installed-dev
	$(BIN)/pytest -m agents

test-current: .venv/installed-dev
	TEST_ENGINE=current $(BIN)/pytest -n 3 --dist worksteal -m 'llamacpp and not vllm and not vulkan and not model and not agents and not kubernetes'

test-model: .venv/installed-dev
	$(BIN)/pytest -m model

test-offload: .venv/installed-dev
	$(BIN)/pytest -m vulkan

test-kubernetes: .venv/installed-dev
	$(BIN)/pytest -m kubernetes

test-vllm: .venv/installed-dev
	$(BIN)/pytest -m vllm

record-vllm: .venv/installed-dev
	RECORD_VLLM=1 $(BIN)/pytest -m vllm

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[all]'
	@touch $@

# vLLM 0.35's grammar engine, and the package that holds Qwen's chat templates. Neither needs its torch here.
.venv/installed-dev: pyproject.toml Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps xgrammar==0.2.9 trl==1.20.0
	@touch $@
