import shutil

import torch
from samples import TINY, TINY_VIBID, assert_same_run, last_state

import normvit
from normvit.engine.muon import orthogonalized


def test_singular_values_end_near_1_and_directions_stay():
    for shape in ((2, 40, 12), (2, 12, 40)):
        u, _, v = torch.linalg.svd(x := torch.randn(shape) * 1e-3, full_matrices=False)
        values = u.mT @ orthogonalized(x) @ v.mT
        diagonal = values.diagonal(dim1=1, dim2=2)
        assert ((diagonal > 0.6) & (diagonal < 1.25)).all()
        torch.testing.assert_close(values, diagonal.diag_embed(), atol=1e-4, rtol=0)


def test_it_is_the_small_vibids_default_learns_and_resumes_to_the_same_bits(colours, tmp_path):
    settings = TINY | {"model": "vibid_nano", "model_args": TINY_VIBID, "epochs": 8, "lr": 0.01}
    assert normvit.train(colours, tmp_path / "whole", **settings)["top1"] == 1
    assert any(group["orthogonal"] for group in last_state(tmp_path / "whole")["optimizer"]["param_groups"])
    max((shutil.copytree(tmp_path / "whole", tmp_path / "resumed") / "checkpoints").iterdir()).unlink()
    normvit.train(colours, tmp_path / "resumed", **settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_a_distilled_mvformer_nano_gets_it_and_its_rate_unless_another_is_asked_for(trained, colours):
    def chosen(**settings):
        found = normvit.train(colours, model="mvformer_nano", batch_size=32, dry_run=True, **settings)
        return found["optimizer"], found["lr"]

    assert chosen(teacher=trained) == chosen(optimizer="muon") == ("muon", 1e-3)
    assert chosen(teacher=trained, optimizer="adamw") == chosen() == ("adamw", 3e-4)
