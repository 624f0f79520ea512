VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two test processes share the cores, so idle threads must sleep instead of spinning.
TEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2

.PHONY: demo test test-quick lint install constraints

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

# Move to the latest releases that pyproject.toml allows.
constraints: | $(BIN)/python$(VERSION)
	$(BIN)/pip install --upgrade --upgrade-strategy eager --editable ".[detect,dev]"
	{ head -1 constraints.txt && $(BIN)/pip freeze --exclude-editable; } > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(BIN)/pip install --constraint constraints.txt --editable ".[detect,dev]"
	touch $@

$(BIN)/python$(VERSION):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' || { \
	  echo "Ray needs Python $(VERSION): get it with 'uv python install $(VERSION)', or name yours with PYTHON=PATH."; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv
