PYTHON ?= python3
FAISS ?= cpu
BIN := .venv/bin
READY := .venv/ready-$(FAISS)

.PHONY: setup demo test lint bench gpu-check

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	rm -f .venv/ready-*
	$(BIN)/pip uninstall --quiet --yes faiss-cpu faiss-gpu 2>/dev/null
	$(BIN)/pip install --editable ".[dev,faiss-$(FAISS)]"
	touch $@

demo: setup
	$(BIN)/retrieval demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest

bench: setup
	$(BIN)/python benchmarks/bench.py $(ARGS)

# It installs nothing, so that it runs where there is no network.
gpu-check:
	.ci/gpu-check $(or $(wildcard $(BIN)/python),$(PYTHON))
