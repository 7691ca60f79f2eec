import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from samples import TINY, TINY_VIBID, class_folders, contents, flags, picture

import normvit
from normvit.ops import cpu


def test_help_does_not_import_torch():
    code = "import sys, normvit.cli; normvit.cli.build_parser().format_help(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    assert "--img-size" in subprocess.check_output([sys.executable, "-m", "normvit", "train", "--help"], text=True)


def test_train_says_what_it_chose_and_keeps_best_and_last(cli, colours, tmp_path):
    status, out, err = cli("train", colours, "--out", tmp_path, "--epochs", 1, "--json")
    assert status == 0 and json.loads(out)["count"] == 9
    assert all(
        words in err for words in ("_nano", "bundled", "96 px", "batch 16", "cpu", "native kernels", "images/s", "left")
    )
    assert (tmp_path / "best/model.safetensors").exists()
    assert normvit.load(tmp_path, last=True).classes == ["blue", "green", "red"]


def test_evaluate(cli, trained, colours):
    scores = json.loads(cli("evaluate", trained, colours, "--json")[1])
    assert (scores["count"], scores["top1"], scores["top5"]) == (9, 1, 1)
    assert scores["per_class"]["red"] == {"count": 3, "top1": 1, "precision": 1, "f1": 1, "auroc": 1}
    assert "green" in cli("evaluate", trained / "best", colours / "val")[1]
    assert normvit.evaluate(trained, colours, split="train")["count"] == 24


def test_evaluate_matches_classes_by_name_and_counts_mistakes(trained, tmp_path):
    class_folders(tmp_path, 2, ["green", "red"])
    picture(tmp_path / "green/really red.png")
    scores = normvit.evaluate(trained, tmp_path)
    assert (scores["count"], scores["top1"], scores["top5"]) == (5, 0.8, 1)
    assert scores["per_class"]["green"].items() >= {"count": 3, "top1": 2 / 3, "precision": 1, "f1": 0.8}.items()
    assert scores["per_class"]["red"].items() >= {"count": 2, "top1": 1, "precision": 2 / 3, "f1": 0.8}.items()
    assert scores["per_class"]["blue"] == {"count": 0, "top1": None, "precision": None, "f1": None, "auroc": None}


def test_evaluate_finds_the_images_that_train_held_out(tmp_path):
    data = class_folders(tmp_path / "data", 10)
    result = normvit.train(data, tmp_path / "run", **TINY, seed=3)
    moved = shutil.move(data, tmp_path / "moved")
    scores = normvit.evaluate(tmp_path / "run", moved)
    assert (scores["count"], scores["top1"]) == (6, result["top1"])
    assert [normvit.evaluate(tmp_path / "run", moved, split=s)["count"] for s in ("train", "all")] == [24, 30]


def test_predict_takes_files_folders_and_globs(cli, trained, colours):
    inputs = [colours / "val/red/0.png", colours / "val/blue", colours / "*/green/1.*"]
    lines = [json.loads(line) for line in cli("predict", trained, *inputs, "--json", "--batch-size", 4)[1].splitlines()]
    assert [line["label"] for line in lines] == ["red", "blue", "blue", "blue", "green", "green"]
    assert lines[0]["path"] == str(inputs[0]) and lines[0]["top"][0] == {"label": "red", "score": lines[0]["score"]}
    assert sum(entry["score"] for entry in lines[0]["top"]) == pytest.approx(1)


def test_predict_takes_images_in_memory(trained, colours):
    path, model = colours / "val/green/0.png", normvit.load(trained)
    array = np.array(Image.open(path))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    results = model.predict([path, Image.open(path), array, tensor, tensor / 255])
    assert [r["score"] for r in results] == pytest.approx([results[0]["score"]] * 5)
    assert len(model.predict(np.stack([array, array]))) == 2
    with pytest.raises(normvit.NormvitError, match="not normalized"):
        model.predict(torch.randn(3, 8, 8))


def test_timm_opens_the_best_model_and_agrees(trained, colours):
    model = timm.create_model(f"local-dir:{trained / 'best'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    path = colours / "val/blue/0.png"
    scores = model(transform(Image.open(path))[None]).softmax(1)[0]
    (ours,) = normvit.load(trained).predict(path)
    assert model.pretrained_cfg["label_names"][scores.argmax()] == ours["label"]
    assert scores.max().item() == pytest.approx(ours["score"], abs=1e-3)


@pytest.mark.parametrize(("model", "arguments"), [("vibid_nano", TINY_VIBID), ("test_resnet", {}), ("test_vit", {})])
def test_any_timm_model_trains_and_fine_tunes_at_a_new_size_with_new_classes(colours, tmp_path, model, arguments):
    settings = TINY | {"model": model, "model_args": arguments, "img_size": 32, "epochs": 1}
    normvit.train(colours, tmp_path / "first", **settings)
    data = class_folders(tmp_path / "data", 3, ["grey", "red"])
    normvit.train(data, tmp_path / "second", init=tmp_path / "first", img_size=48, epochs=1, lr=0)
    first, second = (normvit.load(tmp_path / name) for name in ("first", "second"))
    assert second.classes == ["grey", "red"] and second.predict(data)
    assert torch.equal(first.model.get_classifier().weight[2], second.model.get_classifier().weight[1])
    assert torch.equal(*(list(each.model.parameters())[4] for each in (first, second)))


def test_mistakes_get_one_clear_message(refused, colours, trained, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "empty").mkdir()
    train = ("train", colours, "--out", out)
    assert "does not exist" in refused("train", tmp_path / "absent", "--out", out)
    assert "holds no images" in refused("train", tmp_path / "empty", "--out", out)
    assert "at least two" in refused("train", class_folders(tmp_path / "one", 3, ["red"]), "--out", out)
    assert "--out" in refused("train", colours)
    assert "Did you mean mvformer_t" in refused(*train, "--model", "MVFormer-T")
    assert "Did you mean resnet18" in refused(*train, "--model", "resnet_18")
    assert "--epochs" in refused(*train, "--epochs", 0)
    assert "--lr" in refused(*train, "--lr", "nan")
    assert "depht" in refused(*train, "--model-args", '{"depht": 2}')
    assert "--rand-augment" in refused(*train, "--rand-augment", "strong")
    assert "No pretrained weights" in refused(*train, "--model", "vibid_u", "--pretrained")
    assert "--img-size" in refused(*train, "--model", "test_vit", "--img-size", 8)
    assert "--device cpu" in refused(*train, "--device", "cuda:99")
    assert not out.exists()
    assert "does not exist" in refused("evaluate", out, colours)
    assert "not a run" in refused("predict", colours, colours)
    assert "matches no file" in refused("predict", trained, tmp_path / "*.png")
    assert "grey" in refused("evaluate", trained, class_folders(tmp_path / "other", 1, ["grey", "red"]))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:500], "damaged"),
        ("config.json", lambda content: content[:50], "not valid JSON"),
        ("config.json", lambda content: b"[]", "not written by normvit"),
        ("config.json", lambda content: content.replace(b'"classes"', b'"klasses"'), "card.classes"),
        ("config.json", lambda content: content.replace(b'"format_version": ', b'"format_version": 9'), "Upgrade"),
    ],
)
def test_an_unreadable_run(refused, trained, colours, tmp_path, name, damage, message):
    best = shutil.copytree(trained / "best", tmp_path / "best")
    (best / name).write_bytes(damage((best / name).read_bytes()))
    assert message in refused("predict", best, colours)


def test_nothing_overwrites_another_folder(refused, trained, colours, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for folder, message in ((tmp_path, "not empty"), (trained, "different run"), (trained / "best", "another --out")):
        before = contents(folder)
        assert message in refused("train", colours, "--out", folder, *flags(**TINY))
        assert contents(folder) == before
    assert "not empty" in refused("demo", "--out", tmp_path)


def test_models(cli):
    assert "26.7" in cli("models")[1]
    assert "resnet18" in cli("models", "resnet1")[1].split()


def test_doctor(cli, monkeypatch):
    status, out, _ = cli("doctor")
    assert status == 0 and "native kernels" in out
    monkeypatch.setattr(cpu, "kernels", None)
    monkeypatch.setattr(cpu, "why_missing", "the C++ extension was not built")
    status, out, _ = cli("doctor")
    assert status == 0 and "reference" in out and "not built" in out


def test_demo(cli, tmp_path):
    assert cli("demo", "--out", tmp_path)[0] == 0
    assert normvit.evaluate(tmp_path / "run", tmp_path / "digits")["top1"] >= 0.97
    assert "Confusion matrix" in (tmp_path / "run/report.html").read_text()
