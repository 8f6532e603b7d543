PYTHON ?= python3
BIN := .venv/bin
# A process for each core. Each takes a gigabyte or two, and some tests start a dozen more.
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4

.PHONY: demo test test-docs test-cluster lint pretrained carried

demo: .venv/installed
	$(BIN)/sweeper run quick --report
	@echo 'First put sweeper on your PATH with: . $(BIN)/activate'

test: .venv/installed
	$(PYTEST) --dist=loadfile -m 'not cluster and not docs'

test-docs: .venv/installed
	$(PYTEST) --maxschedchunk=1 -m docs tests/docs

# Without this download, test-docs skips the recipe that fine-tunes the model.
pretrained: .venv/installed
	$(BIN)/hf download timm/resnet18.a1_in1k model.safetensors

# Three processes even on two cores, since these tests spend much of their time waiting.
test-cluster: .venv/installed
	$(BIN)/pytest --numprocesses=3 --dist=loadgroup -m cluster

# What `python -m benchmarks.gpu` needs on a machine that has PyTorch but no network.
GPU_PYTHON ?= 3.12
CARRIED ?= cloudpickle hypothesis psutil pydantic pytest ruamel.yaml safetensors
carried: .venv/installed
	$(BIN)/pip install --quiet --upgrade --target .carried --constraint constraints.txt \
		--python-version $(GPU_PYTHON) --only-binary :all: $(CARRIED)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
