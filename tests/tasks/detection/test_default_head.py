"""Which head a detector gets, and how it is fine-tuned."""

import pytest
from samples import stopped
from scenes import DENSE

import normvit
from normvit.tasks.detection.task import Detection


def chosen(data, *names, **given):
    settings = normvit.train(data, dry_run=True, **given)
    return tuple(settings[name] for name in names)


@pytest.mark.parametrize("labels", ["light", "retinanet"], ids=["masks", "boxes"])
def test_the_default_is_light(dense_data, labels):
    assert chosen(dense_data[labels], "head", "optimizer") == ("light", "muon")


@pytest.mark.parametrize("flag", ["init", "weights"])
def test_an_earlier_head_is_kept_unless_another_is_given(dense_data, dense_run, flag):
    data, given = dense_data["light"], {flag: dense_run("retinanet"), "model": "mvformer_nano"}
    assert chosen(data, "head", "optimizer", **given) == ("retinanet", "adamw")
    assert chosen(data, "head", **given, head="light") == ("light",)


def test_an_rcnn_goes_on_with_masks_if_the_data_has_them(dense_data, tmp_path):
    normvit.train(dense_data["faster-rcnn"], tmp_path, **DENSE | {"head": "faster-rcnn", "epochs": 1})
    for head in ("faster-rcnn", "mask-rcnn"):
        assert chosen(dense_data[head], "head", init=tmp_path) == (head,)


def test_a_classifier_has_no_head_to_keep(dense_data, trained):
    assert chosen(dense_data["light"], "head", init=trained) == ("light",)


def test_a_light_run_is_fine_tuned_like_the_bundled_weights(dense_data, dense_run):
    data, names = dense_data["light"], ("optimizer", "lr", "batch_stats")
    assert chosen(data, *names, init=dense_run("light")) == chosen(data, *names)


def test_a_run_of_an_earlier_default_resumes_with_its_own_head(dense_data, tmp_path, monkeypatch):
    data, settings = dense_data["retinanet"], DENSE | {"epochs": 1}
    with monkeypatch.context() as earlier:
        earlier.setattr(Detection, "head_for", lambda *_: "faster-rcnn")
        stopped(1, normvit.train, data, tmp_path, **settings)
    normvit.train(data, tmp_path, **settings)
    assert normvit.load(tmp_path).card.head == "faster-rcnn"
