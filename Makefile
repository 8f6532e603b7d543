PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-docs test-cluster lint

demo: .venv/installed
	$(BIN)/sweeper run quick --report
	@echo 'First put sweeper on your PATH with: . $(BIN)/activate'

test: .venv/installed
	$(BIN)/pytest -m 'not cluster and not docs'

test-docs: .venv/installed
	$(BIN)/pytest -m docs

test-cluster: .venv/installed
	$(BIN)/pytest -m cluster

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
