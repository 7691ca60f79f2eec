"""What a run's first checkpoint holds of the weights that it started from."""

import shutil

import pytest
import scenes
import timm
import torch
from samples import TINY, class_folders, flags, last_state, stopped

import normvit
from normvit.data.opening.layouts import open_dataset
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.tasks import task_for
from normvit_runtime.card import Card

RESNET = TINY | {"model": "test_resnet", "model_args": {}, "img_size": 64, "epochs": 1}


def first_weights(data, run, **settings):
    stopped(0, normvit.train, data, run, **settings)
    return last_state(run)["weights"]


@pytest.mark.parametrize(
    ("saved", "built", "message"),
    [([1, 1, 2, 1], [1, 1, 1, 1], "no place for layer3.1"), ([1, 1, 1, 1], [1, 1, 2, 1], "needs layer3.1")],
)
def test_weights_of_a_deeper_or_shallower_model_are_refused(refused, colours, tmp_path, saved, built, message):
    torch.save(timm.create_model("resnet18", layers=saved, channels=[8] * 4).state_dict(), tmp_path / "w.pth")
    settings = RESNET | {"model": "resnet18", "model_args": {"layers": built, "channels": [8] * 4}}
    assert message in refused(
        "train", colours, "--out", tmp_path / "run", *flags(**settings, weights=tmp_path / "w.pth")
    )


def test_init_refuses_to_drop_trained_layers(refused, trained, colours, tmp_path):
    settings = TINY | {"model_args": {"norm_views": ["ln"]}, "init": trained}
    assert "no place for" in refused("train", colours, "--out", tmp_path, *flags(**settings))


@pytest.mark.parametrize("way", ["--init", "--weights", "--weights FILE", "--model"])
def test_a_classifiers_rows_are_kept_by_name(trained, tmp_path, way):
    data, best = class_folders(tmp_path / "data", 3, ["amber", "blue", "red"]), trained / "best"
    start = {
        "--init": {"init": trained},
        "--weights": {"weights": trained, "model_args": {}},
        "--weights FILE": {"weights": best / "model.safetensors"},
        "--model": {"model": f"local-dir:{best}"},
    }[way]
    found, wanted = first_weights(data, tmp_path / "run", **TINY | start), RunFolder(trained).open_model().weights
    assert found.keys() == wanted.keys()
    for name in wanted:
        rows = ([1, 2], [0, 2]) if name.startswith("head.fc.fc2") else (..., ...)
        assert torch.equal(found[name][rows[0]], wanted[name][rows[1]]), name


def test_an_mvformers_own_weights_are_not_needed_to_resume(trained, colours, tmp_path):
    settings = TINY | {"weights": shutil.copytree(trained, tmp_path / "first")}
    stopped(1, normvit.train, colours, tmp_path / "run", **settings)
    shutil.rmtree(tmp_path / "first")
    assert normvit.train(colours, tmp_path / "run", **settings)["top1"] == 1


def test_a_retrofit_is_never_dropped_in_silence(refused, colours, tmp_path):
    vit = RESNET | {"model": "test_vit", "fit_head": False}
    normvit.train(colours, tmp_path / "a", **vit, attention="binorm")
    assert "--init" in refused("train", colours, "--out", tmp_path / "b", *flags(**vit, weights=tmp_path / "a"))


@pytest.mark.parametrize("way", ["init", "weights"])
def test_a_segmenter_with_one_more_class_and_the_tasks_take_each_others_bodies(dense_data, colours, tmp_path, way):
    settings, data = scenes.DENSE | {"epochs": 1}, shutil.copytree(dense_data["semantic-fpn"], tmp_path / "data")
    scenes.name_mask_values(data, "ground", "red", "green")
    normvit.train(colours, tmp_path / "classifier", **settings)
    normvit.train(data, tmp_path / "a", **settings | {way: tmp_path / "classifier"})
    scenes.name_mask_values(data, "ground", "green", "red")
    with (data / "classes.txt").open("a") as file:
        file.write("more\n")
    found = first_weights(data, tmp_path / "b", **settings | {way: tmp_path / "a"})
    wanted = RunFolder(tmp_path / "a").open_model().weights
    rows = [{3: 17, 17: 3}.get(value, value) for value in range(18)]
    assert len(found["classifier.bias"]) == 19
    for name in wanted:
        assert torch.equal(found[name][rows] if name.startswith("classifier") else found[name], wanted[name])
    back = first_weights(colours, tmp_path / "c", **settings | {way: tmp_path / "a", "fit_head": False})
    assert torch.equal(back["stem.conv.weight"], wanted["levels.body.stem.conv.weight"])


@pytest.mark.parametrize("head", ["retinanet", "mask-rcnn"])
def test_a_detector_gives_a_kept_class_the_same_outputs(head):
    fields = {"task": "detection", "architecture": "mvformer_nano", "arguments": scenes.DENSE["model_args"]}
    fields |= {"preprocessing": {"size": 64}, "head": head, "head_width": 16}
    old, new = (task_for(Card(classes=classes, **fields)) for classes in (["a", "b"], ["b", "c", "a"]))
    before, after = old.build_model(), new.build_model()
    new.load_head(after, SavedModel(old.card, before.state_dict(), None))
    maps, features = torch.randn(1, 16, 2, 2), torch.randn(1, 64)

    def outputs(model):
        """Each with the classes on axis 1."""
        if head == "retinanet":
            return [model.head.classification_head([maps])[0]]
        scores, boxes = model.roi_heads.box_predictor(features)
        return [scores, boxes.unflatten(1, (-1, 4)), model.roi_heads.mask_predictor(maps)]

    kept = [2, 0] if head == "retinanet" else [0, 3, 1]
    torch.testing.assert_close([x[:, kept] for x in outputs(after)], outputs(before))


@pytest.mark.parametrize(
    ("model", "earlier", "width"),
    [("mvformer_nano.dinov2_v1", None, 64), ("convnext_nano.d1h_in1k", None, 256), ("mvformer_nano", 256, 256)],
)
def test_a_head_keeps_the_width_that_it_had(dense_data, model, earlier, width):
    fields = {"task": "detection", "architecture": model, "classes": ["a"], "preprocessing": {"size": 64}}
    card = Card(**fields, head="retinanet", head_width=earlier or 1)
    settings, dataset = Settings(model=model, head="retinanet"), open_dataset(dense_data["retinanet"])
    assert task_for(card).completed(card, settings, dataset, None, earlier and card).head_width == width
