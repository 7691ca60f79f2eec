""".nvt files of format version 1. They never change: later code must keep opening them, on every CPU.

Each holds a model of tests/tiny_models.py. outputs.npz has what PyTorch gave for `pixels`, but for mvformer-int8 what
the file itself gave, since that random model magnifies int8's rounding. Its card also sets every optional value.
"""

import struct
from pathlib import Path

import numpy as np
import pytest

import normvit_runtime
from normvit.exporting import nvt_file
from normvit_runtime import kernels

SAVED = Path(__file__).parent / "nvt1"
OUTPUTS = dict(np.load(SAVED / "outputs.npz"))


@pytest.mark.parametrize("instruction_set", kernels.instruction_sets())
@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.nvt")))
def test_a_file_gives_what_its_model_did(name, instruction_set, monkeypatch):
    if (name, instruction_set) == ("mvformer-int8", "portable"):
        pytest.skip("the portable build does not round a layer's inputs")
    monkeypatch.setenv("NORMVIT_ISA", instruction_set)
    model = normvit_runtime.load(SAVED / f"{name}.nvt", **{"max_objects": 5} if "masks" in name else {})
    assert model.classes == ["blue", "green", "red"]
    for key, found in model.backend(OUTPUTS["pixels"]).items():
        wanted = OUTPUTS[f"{name} {key}"]
        np.testing.assert_allclose(found, wanted, atol=(0.05 if "int8" in name else 1e-4) * np.abs(wanted).max())


def test_a_card_is_still_written_in_the_order_that_was_saved():
    """Python reads the JSON, so nothing else would notice if the writer and the C++ loader both changed it."""
    path = SAVED / "mvformer-int8.nvt"
    entries = nvt_file._entries(nvt_file._card_call(normvit_runtime.load(path).card))
    content = path.read_bytes()
    # The root, its name and the JSON come first.
    for index, (kind, count, value) in enumerate(entries, 3):
        saved = struct.unpack_from("<IId" if isinstance(value, float) else "<IIq", content, 32 + 16 * index)
        assert (*saved[:2], content[saved[2] :][:count] if isinstance(value, bytes) else saved[2]) == (
            kind,
            count,
            value,
        )
