import hashlib
import json
import shutil
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, assert_same_run, contents, flags, last_state, picture

import normvit
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.tasks.pretraining import cache
from normvit.tasks.pretraining.augmentation import CropAugmentation
from normvit.tasks.pretraining.student import Features, similarities
from normvit.tasks.pretraining.targets import Layout
from normvit_runtime.preprocessing import Preprocessing

SMALL = TINY | {"img_size": 32, "views": 2, "val_fraction": 0.3, "lr": 0.01}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, colours, trained):
    run = tmp_path_factory.mktemp("pretrained")
    settings = SMALL | {"teacher": trained, "epochs": 6}
    return run, settings, normvit.pretrain([colours / "train", colours / "val"], run, probe=colours, **settings)


def test_the_student_nears_its_teacher_and_its_features_tell_the_classes(pretrained):
    run, _, result = pretrained
    history = RunFolder(run).read_metrics()
    assert result["held_out_loss"] < 0.6 * history[0]["loss"] and result["count"] == 10
    assert result["probe_top1"] == 1


def test_the_probe_is_shown_with_its_own_images(cli, pretrained, colours):
    run, settings, _ = pretrained
    shown = cli("pretrain", colours / "train", colours / "val", "--out", run, "--probe", colours, *flags(**settings))[1]
    count = len(list((colours / "val").glob("*/*")))
    assert shown.splitlines()[-1] == f"probe_top1 1.0000  on {count} labelled images" and count != 10


def test_the_settings_give_the_share_that_is_held_out(colours, trained):
    assert normvit.pretrain(colours / "train", dry_run=True, teacher=trained, **TINY)["val_fraction"] == 0.1


def test_every_task_can_start_from_it(pretrained, colours, dense_data, tmp_path):
    body = normvit.load(pretrained[0]).model.levels.body.state_dict()
    for name, data in {
        "classes": colours,
        "masks": dense_data["semantic-fpn"],
        "boxes": dense_data["retinanet"],
    }.items():
        normvit.train(data, tmp_path / name, init=pretrained[0], steps=1, lr=0, img_size=64, tensorboard=False)
        (stem,) = (x for key, x in last_state(tmp_path / name)["weights"].items() if key.endswith("stem.conv.weight"))
        assert torch.equal(stem, body["stem.conv.weight"])


def test_it_embeds_and_reports_but_has_no_answers(pretrained, refused, cli, colours, tmp_path):
    run = pretrained[0]
    assert normvit.load(run).embed(colours / "val").shape == (9, 16)
    assert "--init" in refused("predict", run, colours) and "--init" in refused("evaluate", run, colours)
    assert cli("report", run, "--out", tmp_path)[0] == 0 and "held_out_loss" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("damage", [lambda old: old[:-200], lambda old: old[:999] + bytes(999) + old[1998:]])
def test_it_resumes_to_the_same_bits_though_the_cache_was_damaged(pretrained, colours, tmp_path, damage):
    run = shutil.copytree(pretrained[0], tmp_path / "run")
    max((run / "checkpoints").iterdir()).unlink()
    file = run / "teacher/000000.npy"
    file.write_bytes(damage(file.read_bytes()))
    normvit.pretrain([colours / "train", colours / "val"], run, **pretrained[1])
    assert_same_run(run, pretrained[0])


def test_a_cache_of_format_2_is_computed_again(pretrained, colours, tmp_path):
    run, images = shutil.copytree(pretrained[0], tmp_path / "run"), [colours / "train", colours / "val"]
    max((run / "checkpoints").iterdir()).unlink()
    files = {str(file): file.read_bytes() for folder in images for file in sorted(folder.glob("*/*"))}
    rows = (["all", name, "", f"{len(content)}:{zlib.crc32(content):x}"] for name, content in files.items())
    digest = hashlib.sha256("".join(f"{json.dumps(row)}\n" for row in rows).encode()).hexdigest()
    recipe, outputs = run / "teacher/recipe.json", run / "teacher/000000.npy"
    recipe.write_text(json.dumps(json.loads(recipe.read_text()) | {"images": digest}))
    np.save(outputs, np.load(outputs)[::-1])
    normvit.pretrain(images, run, **pretrained[1])
    assert_same_run(run, pretrained[0])


def test_without_room_for_its_outputs_the_teacher_runs_at_every_step(cli, colours, trained, tmp_path):
    picture(tmp_path / "more/good.png").with_name("bad.png").write_text("no")
    settings = flags(**SMALL | {"epochs": 6}, teacher=trained, teacher_cache_gb=0)
    status, _, err = cli("pretrain", colours, tmp_path / "more", "--out", tmp_path / "run", *settings)
    history = RunFolder(tmp_path / "run").read_metrics()
    assert status == 0 and "at every step" in err and "bad.png" in err and not (tmp_path / "run/teacher").exists()
    assert history[-1]["held_out_loss"] < 0.7 * history[0]["loss"]


def test_a_cache_of_other_images_or_settings_is_refused_and_kept(pretrained, refused, colours, tmp_path):
    run, settings, _ = pretrained
    before, shared = contents(run / "teacher"), flags(**settings, teacher_cache=run / "teacher")
    assert "differs in its images" in refused("pretrain", colours / "train", "--out", tmp_path / "a", *shared)
    both = colours / "train", colours / "val"
    assert "differs in its views" in refused("pretrain", *both, "--out", tmp_path / "b", *shared, "--views", 1)
    assert "not a cache" in refused("pretrain", *both, "--out", tmp_path / "c", *shared, "--teacher-cache", colours)
    assert contents(run / "teacher") == before


def test_a_full_disk_is_named_before_the_teacher_runs(refused, colours, trained, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: usage._replace(free=100))
    assert "Make room" in refused("pretrain", colours, "--out", tmp_path, *flags(**SMALL, teacher=trained))


def test_tokens_are_cut_and_mirrored_with_the_crop():
    """The view's pixels and its tokens both hold their own position, so each token of a crop must match its pixels."""
    side, grid = 128, 8
    ramps = np.stack([*np.meshgrid(*[np.linspace(0, 255, side)] * 2), np.full((side, side), 128)], -1)
    plain = Preprocessing(size=96, mean=(0.5, 0.5, 0.45), std=(1, 1, 1))
    tokens = torch.nn.functional.avg_pool2d(torch.from_numpy(plain.normalize(ramps)), side // grid)
    target = np.concatenate([np.ones(1), tokens.permute(1, 2, 0).flatten()]).astype(np.float32)
    augment = CropAugmentation(plain, Settings(crop_scale=0.4), 112)
    crops = augment.collate([augment(Image.fromarray(ramps.astype(np.uint8)), target) for _ in range(16)])
    seen = Features(torch.ones(16, 1), [torch.nn.functional.avg_pool2d(crops.images, 16).permute(0, 2, 3, 1)])
    assert set(crops.placements[:, 0, 0].sign().tolist()) == {-1, 1}
    assert similarities(seen, crops.targets, Layout(1, 3, grid), crops.placements)[1].min() > 0.998


def test_a_model_of_one_size_can_be_retrofitted(colours, trained, tmp_path):
    settings = SMALL | {"model": "test_vit", "model_args": {}, "norm": "mvn", "teacher": trained, "epochs": 1}
    assert np.isfinite(normvit.pretrain(colours / "val", tmp_path, **settings)["held_out_loss"])
