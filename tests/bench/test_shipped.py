"""The cases for the default models, on tiny stand-ins for them."""

import json

import onnx
import pytest
import tiny_models
import torch
from torch import nn

from normvit.bench import default_models, floor, runtimes, shipped
from normvit.bench.default_models import DefaultModel
from normvit.bench.yolo import read_yolo
from normvit.models import ViBid
from normvit_runtime.errors import NormvitError


def onnx_file(path, shape):
    graph = f'<ir_version: 8, opset_import: ["": 17]> g (float[{shape}] x) => (float[{shape}] y) {{y = Relu(x)}}'
    onnx.save(onnx.parser.parse_model(graph), path)
    return path


@pytest.fixture
def bench(cli, monkeypatch, tmp_path):
    classifier, detector = (
        tiny_models.build("vibid-multilabel", task="classification")[0],
        tiny_models.build("vibid-boxes")[0],
    )
    models = [DefaultModel("classifier", classifier, "test_resnet"), DefaultModel("detector", detector)]
    monkeypatch.setattr(default_models, "MODELS", models)
    monkeypatch.setattr(shipped, "PHOTO_SIZE", (320, 240))
    monkeypatch.setattr(shipped, "_BURST_SECONDS", 0)
    monkeypatch.setattr(runtimes, "RUNTIMES", runtimes.RUNTIMES[:1])

    def run(*flags):
        status, out, err = cli("bench", "--out", tmp_path / "out", "--seconds", 0.01, "--json", *flags)
        assert status == 0, err
        return json.loads(out)["rows"], err

    return run


def test_the_detector_races_the_given_file_at_its_size(bench, tmp_path):
    rows, _ = bench("--cases", "defaults", "--yolo", onnx_file(tmp_path / "yolo.onnx", "1, 3, 96, 96"))
    baselines = {row["case"].partition(" fastest")[0]: row["baseline"] for row in rows if "against" in row["case"]}
    assert baselines["detector, 96 px, against the peer's"] == "yolo.onnx in ONNX Runtime"
    assert baselines["classifier, 32 px, against the peer's"].startswith("test_resnet")
    assert sum(row["name"] == "floor in float32" for row in rows) == 2


def test_a_photo_is_timed_by_stage_and_yolo_is_named_if_missing(bench):
    rows, err = bench("--quick", "--cases", "defaults", "photo")
    assert "YOLO is left out" in err and not any(row["case"].startswith("detector, 64 px, against") for row in rows)
    assert sum(row["name"] in ("decoding", "resizing", "the model") for row in rows) == 6


def test_a_yolo_file_is_checked(tmp_path):
    assert read_yolo(onnx_file(tmp_path / "free.onnx", "N, 3, H, W")).side == 320
    (tmp_path / "text.onnx").write_text("no graph")
    for path in (tmp_path / "missing.onnx", tmp_path / "text.onnx", onnx_file(tmp_path / "wide.onnx", "1, 3, 32, 64")):
        with pytest.raises(NormvitError, match="Give --yolo"):
            read_yolo(path)


def test_multiply_adds_include_filters_and_attention():
    conv, x = nn.Conv2d(4, 4, 3, padding=1, groups=4), torch.randn(1, 4, 5, 5)
    assert floor.multiply_adds(lambda: conv(x)) == 25 * 4 * 9
    attention = ViBid(depth=1, dim=8, attn_dim=4, num_heads=2, attention="softmax").stages[0].attn.body
    assert floor.multiply_adds(lambda: attention(torch.randn(1, 5, 8))) == 5 * 8 * (12 + 4) + 2 * 5 * 5 * 4
