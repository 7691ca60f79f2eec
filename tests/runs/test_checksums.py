"""One changed bit in a saved model, a checkpoint or an exported file never gives a result."""

import json
import shutil
import struct

import numpy as np
import pytest
import safetensors.torch
import torch
from samples import TINY, flags

import normvit
from normvit.runs.checkpoints import Checkpoints
from normvit.runs.folder import RunFolder
from normvit.weights import conversions


def flip(path, position, bit=1):
    content = bytearray(path.read_bytes())
    content[position] ^= bit
    path.write_bytes(content)


@pytest.mark.parametrize("place", ["weights", "scores"])
def test_a_changed_model_is_refused_wherever_it_is_read(refused, trained, colours, tmp_path, place):
    run = shutil.copytree(trained, tmp_path / "run")
    file = run / "best/model.safetensors"
    flip(file, -40 if place == "weights" else file.read_bytes().index(b"count") + len('count\\": '))
    alone, train = shutil.copy(file, tmp_path / "alone.safetensors"), ("train", colours, "--out", tmp_path / "new")
    for words in (
        ("predict", run, colours),
        ("evaluate", run / "best", colours),
        *((*train, *flags(**TINY), flag, run) for flag in ("--init", "--weights", "--teacher")),
        (*train, *flags(**TINY), "--weights", alone),
        (*train, *flags(**TINY), "--teacher", f"local-dir:{run}/best"),
    ):
        assert "its checksum does not match" in refused(*words), words
    assert normvit.load(run, last=True).predict(colours / "val/red/0.png")[0]["label"] == "red"


def test_a_changed_card_is_refused_until_its_checksum_is_deleted(refused, trained, colours, tmp_path):
    file = shutil.copytree(trained / "best", tmp_path / "best") / "config.json"
    config = json.loads(file.read_text())
    file.write_text(json.dumps(config, sort_keys=True, indent=8))
    assert "red" in normvit.load(file.parent).classes
    file.write_text(file.read_text().replace('"red"', '"rod"'))
    assert "checksum does not match" in refused("predict", file.parent, colours)
    config = json.loads(file.read_text())
    del config["normvit"]["sha256"]
    file.write_text(json.dumps(config))
    assert "rod" in normvit.load(file.parent).classes


def test_a_changed_setting_is_not_resumed_with(refused, trained, colours, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    config["settings"]["weight_decay"] += 0.01
    (run / "config.json").write_text(json.dumps(config))
    assert "checksum does not match" in refused("train", colours, "--out", run, *flags(**TINY))


@pytest.mark.parametrize("damage", [lambda text: text.replace('"loss": ', '"loss": -'), lambda text: f"{text}5\n"])
def test_changed_metrics_are_not_plotted_and_training_restores_them(refused, trained, colours, tmp_path, damage):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    run.metrics.write_text(damage(run.metrics.read_text()))
    assert "metrics.jsonl is damaged" in refused("report", run.path)
    normvit.train(colours, run.path, **run.read_config().requested)
    assert run.read_metrics() == RunFolder(trained).read_metrics()


def test_weights_saved_again_by_the_user_open(trained, colours, tmp_path):
    best = shutil.copytree(trained / "best", tmp_path / "best")
    safetensors.torch.save_file(
        safetensors.torch.load_file(trained / "best/model.safetensors"), best / "model.safetensors"
    )
    assert normvit.load(best).predict(colours / "val/red/0.png")[0]["label"] == "red"


def test_a_bit_in_a_checkpoints_directory_is_seen(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2):
        checkpoints.save(step, {"step": step, "weights": torch.ones(100)})
    assert checkpoints.load()["step"] == 2
    newest = checkpoints.by_step()[2]
    entry = newest.read_bytes().rindex(b"archive/data/0") - 46
    assert struct.unpack_from("4s", newest.read_bytes(), entry) == (b"PK\1\2",)
    # The attribute that marks the entry as a folder.
    flip(newest, entry + 38, 0x10)
    assert checkpoints.load()["step"] == 1


def test_a_changed_onnx_file_is_refused(trained, colours, tmp_path):
    normvit.export(trained, file := tmp_path / "model.onnx")
    assert normvit.load(file).predict(colours / "val/red/0.png")[0]["label"] == "red"
    bias = normvit.load(trained).model.head.fc.fc2.bias
    flip(file, file.read_bytes().index(np.asarray(bias.detach()).tobytes()))
    with pytest.raises(normvit.NormvitError, match="checksum"):
        normvit.load(file)


def test_converted_weights_without_their_checksum_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(conversions.platformdirs, "user_cache_path", lambda _: tmp_path)
    model, images = torch.nn.Linear(2, 2), torch.rand(2, 3, 8, 8)
    conversions.converted(model, lambda _: iter([0.0]), images, 2, "source")
    (file,) = tmp_path.glob("conversions/*")
    safetensors.torch.save_file(torch.nn.Linear(2, 2).state_dict(), file)
    assert torch.equal(conversions.converted(model, lambda _: iter([0.0]), images, 2, "source")["bias"], model.bias)
