import pytest
import torch
from samples import TINY, assert_same_run, flags

import normvit
from normvit.engine import machine
from normvit.engine.learner import Learner
from normvit.planning import memory
from normvit.runs.folder import RunFolder


def test_a_run_goes_on_with_smaller_micro_batches(cli, colours, tmp_path, monkeypatch):
    normvit.train(colours, tmp_path / "small", **TINY, micro_batch_size=2)
    backward = Learner.backward

    def with_room_for_three(self, batch, seed):
        if len(batch.content[0]) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return backward(self, batch, seed)

    monkeypatch.setattr(Learner, "backward", with_room_for_three)
    status, _, err = cli("train", colours, "--out", tmp_path / "run", *flags(**TINY))
    assert status == 0 and err.count("out of memory; going on") == 2
    assert RunFolder(tmp_path / "run").read_config().settings.micro_batch_size == 2
    assert_same_run(tmp_path / "run", tmp_path / "small")


def test_one_image_that_does_not_fit_is_an_error(refused, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "backward", lambda *_: torch.empty(2**60, dtype=bool))
    assert "Add --grad-checkpointing" in refused("train", colours, "--out", tmp_path, *flags(**TINY))


def test_the_micro_batch_follows_the_memory(colours, monkeypatch):
    sizes = []
    for megabytes in (1, 8, 16, 1000):
        monkeypatch.setattr(machine, "device_memory", lambda _, megabytes=megabytes: megabytes << 20)
        sizes.append(normvit.train(colours, dry_run=True, **TINY | {"batch_size": 100})["micro_batch_size"])
    assert sizes[0] == 1 < sizes[1] < sizes[2] < sizes[3] == 100


def test_measuring_leaves_out_what_does_not_grow_with_the_batch(colours, monkeypatch):
    found = []

    def peak(_, work):
        assert work().isfinite()
        return 5000 + 1000 * len(work.args[0].content[0])

    monkeypatch.setattr(machine, "peak_memory", peak)
    monkeypatch.setattr(
        memory, "_bytes_from_forward", lambda *given: found.append(memory._bytes_from_peak(*given)) or 1
    )
    normvit.train(colours, dry_run=True, **TINY)
    assert found == [pytest.approx(1000, rel=0.15)]


@pytest.mark.gpu
def test_the_measured_micro_batch_fits_a_gpu(colours):
    settings = {"model": "mvformer_t", "img_size": 1024, "batch_size": 4096, "device": "cuda"}
    assert 1 < normvit.train(colours, dry_run=True, **settings)["micro_batch_size"] < 4096
