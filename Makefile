PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,mnn,tflite,rpc,dask
TOOLS ?= ../shared/tools

.PHONY: run test bench

run: .venv/.base
	$(BIN)/python run_tests.py resources

test: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2

bench: .venv/.all
	$(BIN)/python -m benchmarks --tools $(TOOLS) $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.all: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(EXTRAS)]'
	touch $@ .venv/.base
