PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint sanitize

install: $(INSTALLED)

$(INSTALLED): pyproject.toml CMakeLists.txt $(wildcard csrc/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[onnx,tensorboard,dev]"
	touch $@

demo: install
	$(BIN)/normvit demo

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup
	TRITON_INTERPRET=1 $(BIN)/pytest -n 2 -m "not gpu" tests/ops/test_triton.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sanitize: install
	.ci/sanitize
