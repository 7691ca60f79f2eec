import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import normvit
from normvit.ops import cpu

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["avx512", "avx2", "portable"])
def kernels(request, monkeypatch):
    """Each build of the C++ kernels in turn, with fresh outputs full of NaN so that a missed element shows."""
    if request.param not in cpu.instruction_sets():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setattr(cpu, "kernels", cpu.load(request.param))
    new_empty = torch.Tensor.new_empty

    def poisoned(*arguments, **options):
        fresh = new_empty(*arguments, **options)
        return fresh.fill_(torch.nan) if fresh.is_floating_point() else fresh

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
    with normvit.backend("cpu"):
        yield cpu.kernels


@pytest.fixture(params=["reference", "cpu"])
def backend(request):
    with normvit.backend(request.param):
        yield request.param


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        folder = Path(os.environ.get("NORMVIT_TEST_DATA", "")) / name
        if "NORMVIT_TEST_DATA" not in os.environ or not folder.is_dir():
            pytest.skip(f"NORMVIT_TEST_DATA does not name a folder that holds {name}")
        return folder

    return find
