PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-deploy lint benchmark

demo: $(READY)
	$(BIN)/dskv demo

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-deploy: $(READY)
	.ci/install-deploy-tools
	$(BIN)/pytest -q -m deploy tests/deploy

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(JOBS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@
