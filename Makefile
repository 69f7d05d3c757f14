PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= auto
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup
WEIGHTS := resnet18.a1_in1k resnet18.tv_in1k resnet50.tv_in1k vit_base_patch16_224.augreg_in21k_ft_in1k
TRANSFORMERS := google/vit-base-patch16-224 microsoft/resnet-50
CLIPS := timm/vit_base_patch16_clip_224.openai timm/resnet50_clip.openai
# File by file, as the product fetches them. A mirror of the hub may not list a repository's files.
fetch = $(BIN)/python -c "from huggingface_hub import hf_hub_download as get; \
	[get(name, file) for name in '$(1)'.split() for file in '$(2)'.split()]"

# Without cached bytecode, every process that a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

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
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m 'slow and not alone and not thorough'
	$(BIN)/pytest -m alone tests/cluster

test-weights: install
	$(BIN)/python -c "import sys, timm; [timm.create_model(name, pretrained=True) for name in sys.argv[1:]]" $(WEIGHTS)
	$(call fetch,$(TRANSFORMERS),config.json preprocessor_config.json model.safetensors)
	$(call fetch,$(CLIPS),open_clip_model.safetensors) || echo "The hub did not serve CLIP, so its one test on real weights will skip."

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ROWS)
