PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-quick lint install

demo: $(INSTALLED)
	$(BIN)/reid demo

test: $(INSTALLED)
	$(BIN)/pytest

test-quick: $(INSTALLED)
	$(BIN)/pytest -m "not ray and not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
