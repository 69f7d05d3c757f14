PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test test-slow test-weights lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/deyo run quickstart

test: install
	$(BIN)/pytest -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow

test-weights: install
	$(BIN)/python -c "import timm; timm.create_model('resnet18.a1_in1k', pretrained=True)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ROWS)
