PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,mnn,tflite,rpc,dask,cuda,openvino
INSTALL := $(BIN)/python -m pip install -q
# Where PYTHONDONTWRITEBYTECODE is set, each of the many processes would otherwise compile the package anew.
BYTECODE := -m compileall -q harness

.PHONY: run test test-more bench constraints

run: .venv/.base
	$(BIN)/python run_tests.py resources

# Many tests wait for a timeout or a server, so three processes fill two cores.
test: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python $(BYTECODE)
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/more -m "not slow"

# The slow tests, and those that install other releases or need torch.
test-more: .venv/.all .venv-torch/.all
	$(BIN)/python $(BYTECODE)
	$(BIN)/pytest -q -n 3 --dist worksteal --ignore tests/more -m slow
	.venv-torch/bin/pytest -q -n 2 tests/more

bench: .venv-torch/.all
	.venv-torch/bin/python $(BYTECODE)
	.venv-torch/bin/python -m benchmarks $(BENCH)

constraints: | $(BIN)/python
	$(INSTALL) --upgrade --upgrade-strategy eager -e '.[$(EXTRAS)]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e .
	touch $@

.venv/.all: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@ .venv/.base

# Apart, since TVM imports torch wherever it finds it, which would slow every other test.
.venv-torch/.all: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install -q -c constraints.txt -e '.[$(EXTRAS)]' torch==2.13.0 transformers==5.27.1
	touch $@
