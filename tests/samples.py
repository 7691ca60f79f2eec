"""Tiny data sets and models that train in a second."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models.metaformer import LayerNorm2dNoBias, MetaFormer, SepConv

from normvit.engine.learner import Learner
from normvit.runs.folder import RunFolder

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
TINY_MVFORMER = {"dims": [8, 8, 16, 16], "depths": [1, 1, 1, 1], "stem_stride": 2}
TINY_VIBID = {"dim": 16, "attn_dim": 8, "num_heads": 2, "depth": 1}
TINY = {"model": "mvformer_nano", "model_args": TINY_MVFORMER, "img_size": 24, "epochs": 2, "batch_size": 8}
TINY |= {"precision": "fp32", "tensorboard": False}


def picture(path, colour=(200, 40, 40), seed=0, size=(30, 26)):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).normal(colour, 25, (size[1], size[0], 3))
    Image.fromarray(noise.clip(0, 255).astype(np.uint8)).save(path)
    return path


def class_folders(root, count, classes=COLOURS, seed=0):
    for name in classes:
        for index in range(count):
            picture(Path(root, name, f"{index}.png"), COLOURS.get(name, (90, 90, 90)), seed + index)
    return Path(root)


def split_folders(root, train=8, val=3):
    class_folders(Path(root, "train"), train)
    class_folders(Path(root, "val"), val, seed=1000)
    return Path(root)


def small_convformer(dims=(8, 8, 16, 16), depths=(1, 1, 1, 1)):
    """timm's named ConvFormers take no other sizes."""
    return MetaFormer(dims=dims, depths=depths, token_mixers=SepConv, norm_layers=LayerNorm2dNoBias)


def flags(**settings):
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return words


def stopped(step, workflow, *arguments, **settings):
    """Runs `train` or `pretrain` in this process, until it dies just before a step."""
    real = Learner.step

    def dying(self, number, *rest):
        if number == step:
            raise SystemExit
        return real(self, number, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Learner, "step", dying)
        workflow(*arguments, **settings)


def last_state(run):
    return RunFolder(run).checkpoints.load()


def assert_same_run(run, wanted):
    """The same bits: last weights, optimizer, moving average, best model and every logged figure."""
    found, expected = last_state(run), last_state(wanted)
    assert found["step"] == expected["step"]
    for part in ("objective", "ema"):
        torch.testing.assert_close(found[part], expected[part], rtol=0, atol=0)
    torch.testing.assert_close(found["optimizer"]["state"], expected["optimizer"]["state"], rtol=0, atol=0)
    assert Path(run, "best/model.safetensors").read_bytes() == Path(wanted, "best/model.safetensors").read_bytes()
    timeless = {"time": 0, "images_per_second": 0}
    logs = [[row | timeless for row in RunFolder(each).read_metrics()] for each in (run, wanted)]
    assert logs[0] == logs[1]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


SMALL_VIT = {"depth": 2, "embed_dim": 32, "num_heads": 2, "img_size": 28, "init_values": 0.5}


def small_vit(**arguments):
    """DINOv2's architecture, with weights large enough that its attention matters."""
    vit = timm.create_model("vit_small_patch14_dinov2", **SMALL_VIT | arguments).eval()
    for layer in vit.blocks.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return vit
