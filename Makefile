PYTHON ?= python3
VENV ?= .venv
PINS ?=
BIN = $(VENV)/bin

.PHONY: demo test slow lint

demo: $(VENV)/installed
	$(BIN)/optics-rl demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

slow: $(VENV)/installed
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[test,lint]' $(PINS)
	touch $@
