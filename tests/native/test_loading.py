"""Choosing among the extension modules, when a compiler has left some out."""

import sys

import pytest

from normvit_runtime import kernels


@pytest.fixture
def without(monkeypatch):
    monkeypatch.delenv("NORMVIT_ISA", raising=False)
    monkeypatch.setattr(kernels.load("portable"), "instruction_sets", lambda: ["unbuilt", "portable"])
    return lambda name: monkeypatch.setitem(sys.modules, f"normvit_runtime._{name}", None)


def test_the_next_best_module_replaces_a_missing_one(without):
    assert kernels.instruction_sets() == ["portable"]
    assert kernels.load_best() == (kernels.load("portable"), "")


def test_asking_for_a_missing_module_names_those_that_exist(without, monkeypatch):
    monkeypatch.setenv("NORMVIT_ISA", "unbuilt")
    module, reason = kernels.load_best()
    assert module is None and reason.endswith("have only portable")


def test_no_module_at_all_names_the_compiler(without):
    without("portable")
    module, reason = kernels.load_best()
    assert module is None and "compiler" in reason
