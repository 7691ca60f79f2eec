PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
MINIMUM := build/minimum
TESTS ?= tests

.PHONY: install demo test test-cpu test-triton test-minimum lint sanitize

install: $(INSTALLED)

$(INSTALLED): pyproject.toml CMakeLists.txt $(wildcard csrc/* csrc/*/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -e ".[onnx,parquet,tensorboard,dev]"
	@# pip would do this on one core. A few files of other packages are for newer Pythons, and fail.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

demo: install
	$(BIN)/normvit demo

test: install
	$(MAKE) -j 3 lint test-triton test-cpu

test-cpu: install
	$(BIN)/pytest -n 2 --dist loadgroup

test-triton: install
	OMP_NUM_THREADS=1 TRITON_INTERPRET=1 $(BIN)/pytest -m "not gpu" tests/ops/test_triton.py

# In an environment of its own, with each dependency that has a minimum in pyproject.toml at just that version.
test-minimum: $(MINIMUM)/.installed
	$(MINIMUM)/bin/pytest $(TESTS)

$(MINIMUM)/.installed: pyproject.toml CMakeLists.txt $(wildcard csrc/* csrc/*/*)
	test -x $(MINIMUM)/bin/python || $(PYTHON) -m venv $(MINIMUM)
	sed -nE 's/^ +"(.+)>=(.+)",$$/\1==\2/p' pyproject.toml > $(MINIMUM)/constraints.txt
	$(MINIMUM)/bin/pip install --no-compile -c $(MINIMUM)/constraints.txt -e ".[onnx,tensorboard,dev]"
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sanitize: install
	.ci/sanitize
