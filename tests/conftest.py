import functools
import os
from pathlib import Path

import pytest
import samples
import scenes
import torch
from hypothesis import settings

import normvit
from normvit.cli import main
from normvit.errors import NoPretrainedWeights
from normvit.ops import cpu
from normvit.weights import default_teacher

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers that each took every core would spend their time waiting for one another.
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def poisoned_outputs(monkeypatch):
    """Fresh outputs are full of NaN, so that a missed element shows."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*arguments, **options):
        fresh = new_empty(*arguments, **options)
        return fresh.fill_(torch.nan) if fresh.is_floating_point() else fresh

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture(params=["avx512", "avx2", "neon", "portable"])
def kernels(request, monkeypatch, poisoned_outputs):
    """Each build of the C++ kernels in turn."""
    if request.param not in cpu.instruction_sets():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setattr(cpu, "kernels", cpu.load(request.param))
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


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """24 training and 9 validation images of three colours. Shared, so leave it as it is."""
    return samples.split_folders(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, colours):
    """A finished run that tells the colours apart. Shared, so leave it as it is."""
    run = tmp_path_factory.mktemp("trained")
    normvit.train(colours, run, **samples.TINY | {"epochs": 8, "lr": 0.01})
    return run


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, stdout and stderr."""

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail as a user's mistake, and gives its message."""

    def run(*words):
        status, out, err = cli(*words)
        assert (status, out) == (2, "")
        assert err.count("error: ") == 1
        return err.partition("error: ")[2]

    return run


@pytest.fixture(scope="session")
def dense_data(tmp_path_factory):
    """A data set for each head. Shared, so leave them as they are."""
    objects, boxes = (scenes.coco_folder(tmp_path_factory.mktemp("coco"), masks) for masks in (True, False))
    masks = scenes.mask_folders(tmp_path_factory.mktemp("masks"))
    return {"light": objects, "mask-rcnn": objects, "faster-rcnn": boxes, "retinanet": boxes, "semantic-fpn": masks}


@pytest.fixture(scope="session")
def dense_run(tmp_path_factory, dense_data):
    """A finished run of a head that has learned the rectangles. Shared, so leave it as it is."""

    @functools.cache
    def run(head):
        folder = tmp_path_factory.mktemp(head)
        settings = scenes.DENSE | {"head": head, "epochs": 60 if head == "retinanet" else 30, "lr": 0.003}
        normvit.train(dense_data[head], folder, **settings)
        return folder

    return run


@pytest.fixture(autouse=True)
def away_from_the_checkout(monkeypatch, tmp_path_factory):
    """Some commands write under runs/ by default, and some in the user's cache folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session", autouse=True)
def no_default_teacher(tmp_path_factory):
    """A run with no model named finds no teacher, in the hub's cache or on the hub, whatever this machine has."""

    def offline():
        raise NoPretrainedWeights("The tests download nothing.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(default_teacher, "check_available", offline)
        # For the processes that tests start.
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(tmp_path_factory.getbasetemp() / "hub"))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA card")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model go to one worker, so that it is trained once."""
    for item in items:
        for fixture in {"dense_run", "run_of"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))
