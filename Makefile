PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint bench gpu-check image

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(BIN)/python -V 2>/dev/null | grep -qF "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/voxelsight demo --out demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Two test processes with a thread each: small networks gain little from more.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

bench: install
	$(BIN)/python -m benchmarks

# `make gpu-check PART=biggan` runs one part. Each ends within ten minutes.
gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check $(PART)

image:
	deploy/image.sh
