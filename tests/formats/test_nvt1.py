""".nvt files of format version 1. They never change: later code must keep opening them, on every CPU.

Each holds a model of tests/tiny_models.py. outputs.npz has what PyTorch gave for `pixels`.
"""

from pathlib import Path

import numpy as np
import pytest

import normvit_runtime
from normvit_runtime import kernels

SAVED = Path(__file__).parent / "nvt1"
OUTPUTS = dict(np.load(SAVED / "outputs.npz"))


@pytest.mark.parametrize("instruction_set", kernels.instruction_sets())
@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.nvt")))
def test_a_file_gives_what_its_model_did(name, instruction_set, monkeypatch):
    monkeypatch.setenv("NORMVIT_ISA", instruction_set)
    model = normvit_runtime.load(SAVED / f"{name}.nvt", **{"max_objects": 5} if "masks" in name else {})
    assert model.classes == ["blue", "green", "red"]
    for key, found in model.backend(OUTPUTS["pixels"]).items():
        wanted = OUTPUTS[f"{name} {key}"]
        np.testing.assert_allclose(found, wanted, atol=(0.05 if "int8" in name else 1e-4) * np.abs(wanted).max())
