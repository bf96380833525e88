PYTHON ?= python3
BIN := .venv/bin
PEERS ?= $(or $(BERTSMITH_PEERS),.peers)
PYTEST := $(BIN)/pytest -q --numprocesses=2 --dist=loadfile
# Many container images set this. Each process of a test would then compile TensorFlow's or PyTorch's source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo docs lint test test-slow peers test-peers test-benchmarks test-long test-gpu bench

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python scripts/demo.py $(if $(CORPUS),"$(CORPUS)")

docs: setup
	$(BIN)/python scripts/flag_reference.py > docs/flags.md

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

peers: $(foreach name,transformers original estimator serving javascript jax datatrove s3,$(PEERS)/$(name)/.ready)

$(PEERS)/%/.ready: tests/peers/%.txt
	PYTHON=$(PYTHON) scripts/make_peer.sh $* $(@D)
	touch $@

$(PEERS)/jax/.ready: tests/benchmarks/jax.txt $(PEERS)/transformers/.ready
	PYTHON=$(PYTHON) scripts/make_peer.sh jax $(@D) --requirement $<
	touch $@

test-peers: setup peers
	$(PYTEST) tests/peers

# These tests are all in one file, so they are shared out one by one.
test-benchmarks: setup peers
	$(PYTEST) --dist=worksteal tests/benchmarks

test-long: setup peers $(PEERS)/cuda/.ready
	$(BIN)/pytest -q tests/long

test-gpu: setup
	$(BIN)/python -m tests.gpu.check

# This measures the README's table. The original needs the vocabulary as a file.
bench: VOCAB = $(shell $(BIN)/hf download google-bert/bert-base-uncased vocab.txt --quiet)
bench: setup peers
	$(if $(CORPUS),,$(error Name about 10 MB of text with a sentence on each line, as in: make bench CORPUS=corpus.txt))
	$(BIN)/python -m benchmarks.create_data speed "$(CORPUS)" "$(VOCAB)"
	$(BIN)/python -m benchmarks.training peers "$(CORPUS)" "$(VOCAB)"
	$(BIN)/python -m benchmarks.training fastest "$(CORPUS)" "$(VOCAB)"
