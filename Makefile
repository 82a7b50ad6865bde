PYTHON ?= python3
BIN := .venv/bin
# Lints the JavaScript. It has no dependencies, so this pins all of it.
BIOME := 2.6.11
# Mesa complains on every start when this is unset, as it is in containers.
export XDG_RUNTIME_DIR ?= /tmp
export GPU_COMPILERS ?= $(CURDIR)/.venv/gpu-compilers

.PHONY: demo quick test lint bench gpus stub wine driver

demo: .venv/has-core driver
	$(BIN)/webgpu-ops demo

test: .venv/has-test .venv/has-models .venv/has-browser driver
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

quick: .venv/has-test .venv/has-models .venv/has-browser driver
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m quick $(ARGS)

lint: .venv/has-lint .venv/has-models .venv/has-test .venv/has-browser
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npx --yes @biomejs/biome@$(BIOME) ci --error-on-warnings

bench: .venv/has-bench .venv/has-models driver
	$(BIN)/python benchmarks/lstm.py
	$(BIN)/python benchmarks/streams.py
	$(BIN)/python benchmarks/fusion.py
	$(BIN)/python benchmarks/race.py

gpus: .venv/has-models $(GPU_COMPILERS)/ready
	$(BIN)/python scripts/gpu_compilers $(ARGS)

stub: .venv/has-models $(GPU_COMPILERS)/ready
	$(BIN)/python scripts/gpu_compilers/stub.py $(ARGS)

$(GPU_COMPILERS)/ready: $(addprefix scripts/gpu_compilers/,set-up.sh stats_layer.c) | $(BIN)/pip
	@bash scripts/gpu_compilers/set-up.sh $(GPU_COMPILERS) $(BIN)/python

wine: .venv/has-core
	PATH=$(CURDIR)/$(BIN):$$PATH scripts/wine.sh $(ARGS)

driver: .venv/has-core
	@sh scripts/set-up.sh driver $(BIN)/python

$(BIN)/pip:
	@sh scripts/set-up.sh venv $(PYTHON)

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: .venv/has-core
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
