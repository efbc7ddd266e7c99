PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo docs refresh-docs refresh-notebooks test test-docs test-data test-deploy test-lowest lint benchmark

demo: $(READY)
	$(BIN)/dskv demo

# Simulated vectors depend in their last bits on the routines that OpenBLAS picks, and the manual shows results.
refresh-docs test-docs: export OPENBLAS_CORETYPE = Haswell

docs: $(READY)
	$(BIN)/python -m docsite

refresh-docs: $(READY)
	DSKV_REFRESH_DOCS=1 $(BIN)/pytest -q tests/test_docs.py

refresh-notebooks: $(READY)
	DSKV_REFRESH_DOCS=1 $(BIN)/pytest -q -m deploy tests/deploy/test_notebooks.py

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m 'not deploy and not realdata and not docs'

test-docs: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m docs tests/test_docs.py

test-data: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m 'realdata and not deploy'

test-deploy: $(READY)
	.ci/install-deploy-tools
	$(BIN)/pytest -q -n 2 --dist loadfile -m deploy tests/deploy

test-lowest: $(READY)
	.ci/test-lowest .venv

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(JOBS)

# uv takes seconds where pip can take many minutes, but only pip reads pip's settings, such as a mirror.
$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all,dev]' \
		|| $(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@
