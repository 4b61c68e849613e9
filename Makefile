PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test suite check lint docs bench gpu-kit install

demo: install
	$(BIN)/fastood demo

test: lint suite

# Each process keeps torch's own number of threads, so idle ones must sleep.
suite: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile --max-worker-restart 0

# What to run before each commit.
check: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow" -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# Neither tool can follow setup.cfg's package map, so they read a copy in the installed layout.
	rm -rf build/typed && mkdir -p build/typed && cp -pr fastood build/typed && cp -pr converters build/typed/fastood
	$(BIN)/mypy build/typed/fastood
	cd build/typed && $(abspath $(BIN))/lint-imports --no-cache --no-logo ../../pyproject.toml

# Rewrites docs/reference/ from the code, and builds the manual into site/.
docs: install
	$(BIN)/python -m scripts.reference
	$(BIN)/zensical build --strict

# BENCH takes options, as in: make bench BENCH="--cifar data/cifar10 --photos data/photos"
bench: install
	@# One baseline only, and large, so no part of the dev extra. Without it its row is left out.
	-$(BIN)/pip install --quiet nvidia-dali-cuda120
	$(BIN)/python -m benchmarks $(BENCH)

# KIT names the images, as docs/performance.md shows.
gpu-kit: install
	$(BIN)/python -m benchmarks.gpu_kit $(KIT)

install: .venv/installed

.venv/installed: setup.cfg pyproject.toml
	PYTHON=$(PYTHON) scripts/system-packages.sh
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --upgrade pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@
