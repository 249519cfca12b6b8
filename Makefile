# Each target installs what it needs into VENV first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
QUICKLY := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile --compile-lightly

.PHONY: demo test test-slow test-long test-calibration lint manual notebooks evidence benchmarks

demo: $(VENV)/.has-core
	$(BIN)/latentia factor latentia/data/examples/holzinger_swineford.csv \
		--columns x1:x9 --factors 3 --method mcmc --report report.html

test: $(VENV)/.has-test
	$(QUICKLY) -m "not slow and not long and not calibration" $(TESTS)

test-slow: $(VENV)/.has-test
	$(QUICKLY) -m "slow and not long and not calibration" $(TESTS)

test-long: $(VENV)/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadscope -m long \
		--ignore tests/api/test_combinations.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m long --compile-lightly \
		tests/api/test_combinations.py

test-calibration: $(VENV)/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -m calibration

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

manual: $(VENV)/.has-docs
	rm -rf build/manual
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir manual docs build/manual

notebooks: $(VENV)/.has-notebooks
	$(BIN)/python notebooks/run.py

evidence: $(VENV)/.has-core
	set -f; $(BIN)/python -m evidence $(CASES)

benchmarks: $(VENV)/.has-bench
	set -f; $(BIN)/python -m benchmarks $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
