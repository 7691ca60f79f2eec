"""The two distributions, which both install normvit_runtime."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
FULL, RUNTIME = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in ("", "runtime"))


def names(requirements):
    return {re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements}


def test_both_have_one_version_and_one_licence():
    assert RUNTIME["version"] == FULL["version"]
    assert (ROOT / "runtime/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_normvit_installs_all_that_the_runtime_needs():
    assert names(RUNTIME["dependencies"]) <= names(FULL["dependencies"])


def test_the_runtime_declares_all_that_it_imports():
    imported = set()
    for path in (ROOT / "runtime/normvit_runtime").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                imported |= {module.partition(".")[0] for module in modules}
    imported -= {*sys.stdlib_module_names, "normvit_runtime"}
    installed_by = packages_distributions()
    needed = {installed_by.get(module, [module])[0].lower() for module in imported}
    extras = [requirement for extra in RUNTIME["optional-dependencies"].values() for requirement in extra]
    assert needed == names(RUNTIME["dependencies"] + extras)
