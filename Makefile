PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
EXTRAS := onnx parquet tensorboard video docs dev
MINIMUM := build/minimum
TESTS ?= tests
NATIVE := runtime/CMakeLists.txt $(shell find runtime/cmake runtime/csrc -type f)

.PHONY: install install-package install-dependencies c-library demo docs test test-quick test-arm test-cpu test-slow test-triton test-minimum lint sanitize fuzz

install: $(INSTALLED)

$(INSTALLED): pyproject.toml CMakeLists.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@# The kernels need none of the dependencies, and each takes minutes, so they are made side by side.
	$(MAKE) -j 2 install-package install-dependencies
	touch $@

install-package:
	$(BIN)/pip install --no-compile --no-deps -Cbuild-dir=build/native -Ccmake.define.NORMVIT_ALSO_C_LIBRARY=ON -e .

install-dependencies:
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"];'\
	'print(*p["dependencies"], *(x for e in "$(EXTRAS)".split() for x in p["optional-dependencies"][e]), sep="\n")' \
	  > .venv/requirements.txt
	$(BIN)/pip install --no-compile -r .venv/requirements.txt
	@# pip would do this on one core. A few files of other packages are for newer Pythons, and fail.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true

# `install` has linked it from the kernels that it compiled for Python, which saves minutes. It needs cmake on the PATH.
c-library: install
	test -d build/native || $(MAKE) install-package
	cmake --install build/native --component c_library --prefix build/c

demo: install
	$(BIN)/normvit demo

docs: install
	$(BIN)/mkdocs build --strict --site-dir build/docs

test: install
	$(MAKE) -j 3 lint docs test-triton test-cpu

# The tests of every layer that train little or nothing.
QUICK := data formats inference layers ops planning plots recipes reporting runs runtime test_seams.py test_surface.py
test-quick: install
	$(BIN)/pytest -n 2 -m "not slow" $(addprefix tests/,$(QUICK)) --ignore-glob '*triton*'

test-cpu: c-library
	NORMVIT_C_PREFIX=$(CURDIR)/build/c $(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

test-slow: install
	$(BIN)/pytest -n 2 -m slow

test-triton: install
	OMP_NUM_THREADS=1 TRITON_INTERPRET=1 $(BIN)/pytest -m "not gpu" tests/ops/test_triton.py

# The ARM kernels under emulation. Needs Debian's g++-aarch64-linux-gnu and qemu-user.
test-arm:
	.ci/arm

# In an environment of its own, with each dependency that has a minimum in pyproject.toml at just that version.
test-minimum: $(MINIMUM)/.installed
	$(MINIMUM)/bin/pytest $(TESTS)

$(MINIMUM)/.installed: pyproject.toml CMakeLists.txt $(NATIVE)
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

# 20 minutes of libFuzzer on the .nvt loader. Needs Debian's clang and libclang-rt-dev.
fuzz:
	.ci/fuzz
