PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two test processes share the cores, so idle threads must sleep instead of spinning.
TEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2

.PHONY: demo test test-quick lint install

demo: $(INSTALLED)
	$(BIN)/reid demo

test: $(INSTALLED)
	$(TEST)

test-quick: $(INSTALLED)
	$(TEST) -m "not ray and not slow"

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
