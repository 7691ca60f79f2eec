"""A task and a format that are defined wholly here go through every command."""

import csv
import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from samples import TINY_VIBID, flags, picture

from normvit.data.formats import FORMATS, Format, Match
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.sources.names import Names
from normvit.models import timm_models
from normvit.plots.sections import Section, Table
from normvit.runs.scores import Scores
from normvit.tasks import TASKS, TaskKind
from normvit.tasks.task import Objective, Task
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


class Regression(Task):
    metric = "closeness"
    pipeline_type = LightPipeline

    @classmethod
    def defaults(cls, context):
        return {"img_size": 16, "batch_size": 12, "epochs": 20}

    @classmethod
    def learning_rate(cls, settings, context):
        return 0.02

    @classmethod
    def size_arguments(cls, settings):
        return timm_models.size_arguments(settings.model, settings.img_size, keep_stem=False)

    @classmethod
    def preprocessing(cls, settings, normalization):
        return normalization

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
    TASKS.append(TaskKind("light", Numbers, Regression))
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
