import shutil

import numpy as np
import scenes
import torch
from samples import TINY

import normvit
from normvit.runs.folder import RunFolder


def test_last_opens_the_checkpoint_and_not_the_best_model(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    state = run.checkpoints.load()
    state["weights"]["head.fc.fc2.bias"].fill_(7)
    run.checkpoints.save(state["step"] + 1, state)
    biases = [normvit.load(run.path, last=last).model.head.fc.fc2.bias for last in (True, False)]
    assert [torch.equal(bias, torch.full((3,), 7.0)) for bias in biases] == [True, False]


def test_a_model_card_names_no_folder_of_the_machine(trained, colours, tmp_path):
    normvit.train(colours, tmp_path, **TINY | {"epochs": 1}, init=trained)
    text = (tmp_path / "best/README.md").read_text()
    assert f"| init | {trained.name} |" in text and trained.parent.name not in text


def test_last_without_checkpoints_points_to_the_best_model(trained, colours, refused, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert "Leave out --last" in refused("evaluate", run, colours, "--last")
    shutil.rmtree(run / "best")
    assert "holds no weights" in refused("evaluate", run, colours, "--last")


def test_a_model_card_gives_the_scale_of_16_bit_images(tmp_path):
    for n in range(8):
        pixels = np.random.default_rng(n).integers(7000, 7900, (30, 30), np.uint16)
        scenes.save(pixels, tmp_path / f"data/{'ab'[n % 2]}/{n}.png")
    normvit.train(tmp_path / "data", tmp_path / "run", **TINY | {"epochs": 1}, task="classification")
    black, white = RunFolder(tmp_path / "run").read_config().card.decoding.scale
    assert f"map {black:g} to 0 and {white:g} to 255" in (tmp_path / "run/best/README.md").read_text()
