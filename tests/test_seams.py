"""A task, a format and a detection head that are defined wholly here go through every command."""

import csv
import json
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from samples import TINY_VIBID, flags, picture
from scenes import DENSE
from torch import nn
from torchvision.ops import batched_nms

import normvit
from normvit.data.formats import FORMATS, Format, Match
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.sources.names import Names
from normvit.models import timm_models
from normvit.models.pyramid import FeatureMaps
from normvit.plots.sections import Section, Table
from normvit.runs.scores import Scores
from normvit.tasks import TASKS, TaskKind
from normvit.tasks.defaults import Defaults
from normvit.tasks.detection.heads import HEADS, DetectionHead
from normvit.tasks.task import Objective, Task
from normvit.weights.class_rows import ClassLayer
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction


class Numbers(Split):
    kind = "a number an image"

    def read(self, index, min_side):
        return self.image(index, min_side), float(self.targets[index])

    def label_text(self, index, classes):
        return str(self.targets[index])

    def strata(self):
        return np.zeros(len(self), int)

    def counts(self, classes):
        return np.array([len(self)])

    def relabelled(self, new_index, classes=None):
        return self


def matches(scan):
    def read():
        names, values = zip(*json.loads(scan.source.read("light.toy")).items(), strict=True)
        split = Numbers(scan.source, Names(names), np.array(values))
        return DataSet("a toy file", scan.source.root, ["light"], {"all": split})

    return [Match("light.toy", Numbers, read)] if scan.source.is_file("light.toy") else []


@dataclass
class Light(Prediction):
    columns = ("light",)
    value: float

    def as_dict(self):
        return {"light": self.value}

    def rows(self):
        return [self.as_dict()]

    def summary(self):
        return f"{self.value:.2f}"

    def drawn(self, image):
        return image.copy()


class LightPipeline(Pipeline):
    prediction = Light

    def predict(self, backend, inputs):
        return [Light(x) for x in backend(self.card.preprocessing.stack(inputs))["logits"][:, 0].tolist()]


@dataclass
class Crops:
    preprocessing: object
    min_side = None

    def __call__(self, image, target):
        return np.asarray(self.preprocessing.centre_crop(image)), target

    def collate(self, samples):
        return torch.from_numpy(self.preprocessing.stack([x for x, _ in samples])), torch.tensor(
            [y for _, y in samples]
        )


class SquaredError(Objective):
    def forward(self, batch):
        return (self.model(batch[0])[:, 0] - batch[1]).square().mean()


class LightDefaults(Defaults):
    def choose(self):
        return {"img_size": 16, "batch_size": 12, "epochs": 20}

    def learning_rate(self, settings):
        return 0.02


class Regression(Task):
    metrics = ("closeness",)
    pipeline_type = LightPipeline

    @classmethod
    def size_arguments(cls, settings):
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=False)

    def augmentation(self, settings):
        return Crops(self.card.preprocessing)

    def objective(self, model, settings):
        return SquaredError(model)

    def compare(self, prediction, target):
        return abs(prediction.value - target)

    def summarize(self, outcomes):
        return Scores({"closeness": 1 - float(np.mean(outcomes))})

    def report_sections(self, scored):
        return [Section("Errors in light", [Table(["image", "error"], list(scored.outcomes.items()))])]


@pytest.fixture
def data(tmp_path):
    labels = {picture(tmp_path / f"data/{i}.png", (40 + 170 * (i % 2),) * 3, i).name: i % 2 for i in range(16)}
    (tmp_path / "data/light.toy").write_text(json.dumps(labels))
    FORMATS.append(Format("toy", matches))
    TASKS.append(TaskKind("light", Numbers, Regression, LightDefaults))
    yield tmp_path / "data"
    FORMATS.pop()
    TASKS.pop()


def test_a_toy_task_and_format_go_through_every_command(cli, data, tmp_path):
    def output(*words):
        status, out, err = cli(*words)
        assert status == 0, err
        return out

    run, model = tmp_path / "run", flags(model="vibid_nano", model_args=TINY_VIBID, precision="fp32", tensorboard=False)
    assert "light" in output("check", data, "--out", tmp_path / "check")
    trained = json.loads(output("train", data, "--out", run, "--json", *model))
    assert trained["closeness"] > 0.8
    assert json.loads(output("evaluate", run, data, "--json"))["closeness"] == pytest.approx(trained["closeness"])
    dark, bright = csv.DictReader(output("predict", run, data / "0.png", data / "1.png", "--csv").splitlines())
    assert float(dark["light"]) < 0.3 < 0.7 < float(bright["light"])
    output("report", run)
    assert "Errors in light" in (run / "report.html").read_text()


class Cells(nn.Module):
    """For each cell of 8 px: its place, class logits, distances to a box's four sides, and a 2 x 2 mask."""

    def __init__(self, body, classes):
        super().__init__()
        self.levels = FeatureMaps(body, 3)
        self.classes, self.sides, self.mask = (nn.Conv2d(self.levels.channels[0], n, 5, 1, 2) for n in (classes, 4, 4))

    def forward(self, image):
        x = self.levels(image[None])[0]
        ones = torch.ones_like(x[:, :1])
        places = torch.cat([ones.cumsum(3), ones.cumsum(2)], 1) * 8 - 4
        return [y[0].flatten(1).T for y in (places, self.classes(x), 12 + 4 * self.sides(x), self.mask(x))]


class CellHead(DetectionHead):
    name = family = "cells"
    class_layers, float_nodes, mask_size = (ClassLayer("classes."),), ("/sides/",), 2

    def build(self, body):
        return Cells(body, len(self.card.classes))

    def loss(self, model, images, targets):
        total = 0
        for image, target in zip(images, targets, strict=True):
            places, logits, sides, masks = model(image)
            wanted = torch.cat([places[:, None] - target["boxes"][:, :2], target["boxes"][:, 2:] - places[:, None]], 2)
            cells, objects = (wanted.amin(2) > 3).nonzero().T
            truth = torch.zeros_like(logits).index_put((cells, target["labels"][objects]), torch.tensor(1.0))
            total += 5 * F.binary_cross_entropy_with_logits(logits, truth) + F.softplus(-masks).mean()
            total += F.l1_loss(sides[cells], wanted[cells, objects]) / 4 if len(cells) else 0
            assert target["masks"].shape[1:] == image.shape[1:]
        return total

    def detect(self, model, image, min_score):
        places, logits, sides, masks = model(image)
        boxes = torch.cat([places - sides[:, :2], places + sides[:, 2:]], 1).clamp_min(0)
        scores, labels = logits.sigmoid().max(1)
        kept = batched_nms(boxes, scores, labels, 0.3)[: self.max_objects]
        kept = kept[scores[kept] > min_score]
        found = {"boxes": boxes, "scores": scores, "labels": labels, "masks": masks.sigmoid().reshape(-1, 2, 2)}
        return {name: values[kept] for name, values in found.items()}


def test_a_toy_head_trains_starts_another_run_and_exports(dense_data, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "cells", CellHead)
    data, run, settings = dense_data["mask-rcnn"], tmp_path / "run", DENSE | {"head": "cells"}
    result = normvit.train(data, run, **settings | {"epochs": 15, "lr": 0.01})
    assert result["box_ap50"] > 0.5 and result["mask_ap50"] > 0.5
    assert normvit.train(data, tmp_path / "next", **settings, init=run, lr=0)["box_ap50"] > 0.5
    normvit.export(run, tmp_path / "model.onnx")
    assert normvit.evaluate(tmp_path / "model.onnx", data)["mask_ap"] == pytest.approx(result["mask_ap"], abs=0.01)
    normvit.export(run, tmp_path / "int8.onnx", int8=True)
    loop = next(node for node in onnx.load(tmp_path / "int8.onnx").graph.node if node.op_type == "Loop")
    quantized = " ".join(tensor.name for tensor in loop.attribute[0].g.initializer if "quantized" in tensor.name)
    assert "classes.weight" in quantized and "sides.weight" not in quantized
