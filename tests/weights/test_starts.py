"""The three ways to start from trained weights, through `train`."""

import shutil
from unittest import mock

import pytest
import safetensors.torch
import timm
import torch
from processes import Command, at_step
from samples import TINY, TINY_VIBID, assert_same_run, class_folders, flags, last_state, small_convformer

import normvit
from normvit.models import timm_models
from normvit.runs.folder import RunFolder
from normvit.runs.saved_model import SavedModel
from normvit.weights.teachers import Teacher
from normvit_runtime.preprocessing import Preprocessing

SIZE = {"dims": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
SMALL = TINY | {"img_size": 64, "model_args": SIZE}
RESNET = SMALL | {"model": "test_resnet", "model_args": {}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "resnet.pth")
    convformer = small_convformer(**SIZE).state_dict()
    safetensors.torch.save_file(convformer, folder / "convformer.safetensors")
    return folder


@pytest.mark.parametrize("way", ["retrofit", "warm start", "distillation"])
def test_each_way_resumes_to_the_same_bits_and_predicts(colours, trained, files, tmp_path, way):
    copied = shutil.copytree(files, tmp_path / "files")
    settings = {
        "retrofit": RESNET | {"norm": "mvn", "weights": copied / "resnet.pth"},
        "warm start": SMALL | {"weights": copied / "convformer.safetensors", "ema_decay": 0.5},
        "distillation": SMALL | {"teacher": trained},
    }[way]

    def training(name, prelude=""):
        return Command("train", colours, "--out", tmp_path / name, *flags(**settings), prelude=prelude)

    training("unbroken").succeeds()
    assert training("broken", at_step(1, "os.kill(os.getpid(), 15)")).wait() == 143
    shutil.rmtree(copied)
    training("broken").succeeds()
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    loaded = normvit.load(tmp_path / "broken")
    assert len(loaded.predict(colours / "val")) == 9
    assert any(isinstance(part, normvit.MultiViewNorm) for part in loaded.model.modules())
    if way != "retrofit":
        assert type(timm.create_model(f"local-dir:{tmp_path}/broken/best", pretrained=True)).__name__ == "MVFormer"


def test_a_retrofitted_run_starts_from_the_weights_and_keeps_frozen_stages(colours, files, tmp_path):
    normvit.train(colours, tmp_path, **RESNET, norm="mvn", weights=files / "resnet.pth", freeze_stages=1)
    start, end = torch.load(files / "resnet.pth"), last_state(tmp_path)["weights"]
    assert torch.equal(end["layer1.0.conv1.weight"], start["layer1.0.conv1.weight"])
    assert torch.equal(end["layer1.0.bn1.bn.running_var"], start["layer1.0.bn1.running_var"])
    assert not torch.equal(end["layer2.0.bn1.bn.running_var"], start["layer2.0.bn1.running_var"])
    assert 0 < (end["layer4.0.conv1.weight"] - start["layer4.0.conv1.weight"]).abs().max() < 0.01
    assert end["layer4.0.bn1.alpha_in"].any()


def test_binorm_distilled_from_the_original_survives_saving(colours, tmp_path):
    normvit.train(colours, tmp_path / "a", **RESNET | {"model": "test_vit"})
    normvit.train(colours, tmp_path / "b", init=tmp_path / "a", attention="binorm", teacher=tmp_path / "a", epochs=1)
    assert type(normvit.load(tmp_path / "b").model.blocks[0].attn).__name__ == "RetrofittedAttention"
    with pytest.raises(RuntimeError, match=r"normvit\.load"):
        timm.create_model(f"local-dir:{tmp_path}/b/best", pretrained=True)


def test_a_teachers_logits_override_wrong_labels_and_match_by_name(trained, colours, tmp_path):
    data = class_folders(tmp_path / "data", 10, ["green", "red"])
    for old, new in (("green", "swap"), ("red", "green"), ("swap", "red")):
        (data / old).rename(data / new)
    normvit.train(data, tmp_path / "run", **TINY | {"epochs": 10, "lr": 0.01}, teacher=trained, teacher_weight=20)
    assert {r["label"] for r in normvit.load(tmp_path / "run", last=True).predict(colours / "val/red")} == {"red"}


def test_a_teacher_sees_its_own_size_and_normalization():
    student, own = Preprocessing(size=32), Preprocessing(size=64, mean=(0.5,) * 3, std=(0.5,) * 3)
    seen = Teacher("", None, own, []).inputs(
        torch.from_numpy(student.normalize(torch.full((1, 32, 32, 3), 255).numpy())), student
    )
    torch.testing.assert_close(seen, torch.ones(1, 3, 64, 64))


def test_a_failed_download_names_the_alternatives(refused, colours, files, monkeypatch):
    create, asked = timm.create_model, []

    def offline(name, pretrained=False, **arguments):
        if pretrained:
            asked.append(name)
            raise OSError("no route")
        return create(name, **arguments)

    monkeypatch.setattr(timm_models.timm, "create_model", offline)
    message = refused("train", colours, "--out", files / "run", "--model", "mvformer_t", "--pretrained")
    assert asked == ["convformer_s18"] and "--weights FILE" in message and not (files / "run").exists()


def test_wrong_weights_are_refused(refused, colours, files, tmp_path):
    train = ("train", colours, "--out", tmp_path / "run")
    assert "not the weights of a ConvFormer" in refused(*train, *flags(**SMALL, weights=files / "resnet.pth"))
    assert "do not fit" in refused(*train, *flags(**RESNET, weights=files / "convformer.safetensors"))
    assert "damaged" in refused(*train, *flags(**RESNET, weights=colours / "val/red/0.png"))
    assert "--teacher" in refused(*train, "--model", "mvformer_xt", "--pretrained")


def test_weights_of_a_run_bring_its_anchors_and_normalization_and_name_its_model(refused, dense_data, tmp_path):
    data, first = dense_data["retinanet"], tmp_path / "first"
    settings = SMALL | {"model": "vibid_nano", "model_args": TINY_VIBID, "head": "retinanet", "epochs": 1}
    normvit.train(data, first, **settings)
    saved = RunFolder(first).open_model()
    steps = saved.card.preprocessing.model_copy(update={"mean": (0.1, 0.2, 0.3)})
    other = saved.card.model_copy(update={"anchor_size": 24, "head_width": 32, "preprocessing": steps})
    with mock.patch.object(RunFolder, "open_model", return_value=SavedModel(other, saved.weights, first)):
        normvit.train(data, tmp_path / "second", **settings, weights=first)
    card = normvit.load(tmp_path / "second").task.card
    assert (card.anchor_size, card.head_width, card.preprocessing.mean) == (24, 32, (0.1, 0.2, 0.3))
    for wrong in (SMALL, RESNET):
        message = refused("train", data, "--out", tmp_path / "third", *flags(**wrong, weights=first))
        assert "give --model vibid_nano" in message


def test_pretrained_resnet50_keeps_every_prediction(real_data):
    paths = sorted(real_data("imagenet300").rglob("*.[jJ][pP]*[gG]"))
    try:
        model = timm_models.create("resnet50.a1_in1k", True, 0).eval()
    except normvit.NormvitError as error:
        pytest.skip(str(error))
    crops = Preprocessing(size=224)
    x = torch.from_numpy(crops.stack([crops.centre_crop(normvit.read_image(path)) for path in paths[::20]]))
    with torch.no_grad():
        wanted = model(x)
        torch.testing.assert_close(normvit.retrofit(model)(x), wanted, atol=1e-3, rtol=0)
    assert len(x) == 15
