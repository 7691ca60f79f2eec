import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from equations import assert_near, randomized
from samples import TINY, TINY_MVFORMER, TINY_VIBID

import normvit
from normvit.exporting import folding, graph, tracing
from normvit.runs import model_card, saved_model
from normvit.runs.folder import RunFolder
from normvit_runtime.card import Card
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.preprocessing import Preprocessing
from normvit_runtime.read_options import ReadOptions
from normvit_runtime.tasks.pipelines import pipeline_for


def exporter_of(name, size=224):
    card = Card(task="classification", architecture=name, classes=["a", "b"], preprocessing=Preprocessing(size=size))
    return graph.Exporter(card)


def shaken(model):
    """Every view and scalar away from its start, and one StarReLU scale negative."""
    for module in model.modules():
        if isinstance(module, normvit.MultiViewNorm):
            randomized(module)
        elif isinstance(module, normvit.StarReLU):
            module.scale.data.normal_(), module.bias.data.normal_()
        elif isinstance(module, torch.nn.Linear):
            module.weight.data.normal_(std=module.in_features**-0.5)
        elif isinstance(module, torch.nn.Conv2d):
            module.weight.data.normal_(std=module.weight[0].numel() ** -0.5)
    return model.eval()


MODELS = {
    "mvformer_nano": lambda: timm.create_model("mvformer_nano", **TINY_MVFORMER),
    "vibid_nano": lambda: timm.create_model("vibid_nano", **TINY_VIBID),
    "test_resnet": lambda: normvit.retrofit(timm.create_model("test_resnet")),
    "test_efficientnet_gn": lambda: normvit.retrofit(timm.create_model("test_efficientnet_gn")),
    "test_convnext": lambda: normvit.retrofit(timm.create_model("test_convnext")),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_of_standard_operators_runs_at_another_batch_and_size(name):
    model, x = shaken(MODELS[name]()), torch.randn(3, 3, 256, 320)
    content = graph.checked_graph(model, exporter_of(name))[0].serialized()
    onnx.checker.check_model(content, full_check=True)
    assert {node.domain for node in onnx.load_from_string(content).graph.node} == {""}
    session = onnxruntime.InferenceSession(content)
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert_near(torch.from_numpy(session.run(None, {"images": x.numpy()})[0]), model(x), 1e-3)


def test_a_model_of_one_size_has_a_free_batch():
    model = normvit.retrofit(timm.create_model("test_vit"), "mvn", "binorm").eval()
    session = onnxruntime.InferenceSession(graph.checked_graph(model, exporter_of("test_vit", 160))[0].serialized())
    assert session.get_inputs()[0].shape == ["batch", 3, 160, 160]


def test_torch_export_takes_over_when_the_trace_bakes_in_a_size():
    class Untraceable(torch.nn.Module):
        def forward(self, x):
            width = int(x.shape[3]) if torch.jit.is_tracing() else x.shape[3]
            return x.sum((2, 3)) / width

    assert graph.checked_graph(Untraceable(), exporter_of("mvformer_nano"))[1] < 1e-4


def test_mvn_is_exported_as_one_layer_norm_and_two_products():
    folded = folding.folded(torch.nn.Sequential(normvit.MultiViewNorm(8)))
    kinds = [node.op_type for node in tracing.logits_graph(folded, torch.randn(2, 4, 4, 8), (0,), True).graph.node]
    assert (kinds.count("LayerNormalization"), kinds.count("MatMul")) == (1, 2)


def test_the_file_stands_alone_and_predicts_and_scores_as_the_run(cli, trained, colours, tmp_path):
    path = tmp_path / "model.onnx"
    assert json.loads(cli("export", trained, "--out", path, "--json")[1])["bytes"] == path.stat().st_size
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["blue", "green", "red"]
    assert json.loads(metadata["preprocessing"])["size"] == 24
    assert str(tmp_path.parent).encode() not in path.read_bytes()
    assert normvit.evaluate(path, colours) == normvit.evaluate(trained, colours)
    found = [json.loads(line) for line in cli("predict", path, colours / "val", "--json")[1].splitlines()]
    wanted = normvit.load(trained).predict(colours / "val")
    assert [r["score"] for r in found] == pytest.approx([r["score"] for r in wanted], abs=1e-4)


@pytest.mark.parametrize("head", ["retinanet", "mask-rcnn", "semantic-fpn"])
def test_dense_models_export_and_score_as_the_run(dense_run, dense_data, tmp_path, head):
    path, run = tmp_path / "model.onnx", dense_run(head)
    normvit.export(run, path)
    onnx.checker.check_model(path)
    found, wanted = (normvit.evaluate(each, dense_data[head]) for each in (path, run))
    assert all(found[key] == pytest.approx(x, abs=0.01) for key, x in wanted.items() if isinstance(x, float))
    outputs = onnxruntime.InferenceSession(path).run(None, {"images": np.zeros((2, 3, 50, 70), np.float32)})
    assert outputs[0].shape == ((2, 3, 50, 70) if head == "semantic-fpn" else (2, 100, 4))


@pytest.mark.parametrize("head", ["retinanet", "mask-rcnn", "semantic-fpn"])
def test_dense_models_survive_int8(dense_run, tmp_path, head):
    sizes = normvit.export(dense_run(head), tmp_path / "int8.onnx", int8=True)
    assert sizes["int8"][sizes["metric"]] > 0.5 * sizes["float32"][sizes["metric"]] > 0


@pytest.mark.parametrize("head", [None, "retinanet"])
def test_nothing_is_written_if_the_graph_disagrees(refused, trained, dense_run, tmp_path, monkeypatch, head):
    run = dense_run(head) if head else trained
    monkeypatch.setattr(folding.FoldedNorm, "forward", lambda _, x: x)
    monkeypatch.setattr(graph.Exporter, "tracers", ("torchscript",))
    assert "disagree" in refused("export", run, "--out", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_int8_reports_both_sides(cli, colours, tmp_path):
    wide = {"model_args": TINY_MVFORMER | {"dims": [16, 32, 64, 64]}, "epochs": 8, "lr": 0.003}
    normvit.train(colours, tmp_path / "run", **TINY | wide)
    result = json.loads(cli("export", tmp_path / "run", "--out", tmp_path / "m.onnx", "--int8", "--json")[1])
    assert result["int8"]["bytes"] == (tmp_path / "m.onnx").stat().st_size < 0.8 * result["float32"]["bytes"]
    assert result["int8"]["top1"] == normvit.evaluate(tmp_path / "m.onnx", colours)["top1"] == 1
    assert result["int8"]["ms"] > 0 and result["count"] == 9


def test_mistakes(refused, trained, colours, tmp_path):
    (other := tmp_path / "other.onnx").write_bytes(b"someone's model")
    alone = shutil.copytree(trained / "best", tmp_path / "alone")
    assert "left alone" in refused("export", trained, "--out", other)
    assert ".onnx" in refused("export", trained, "--out", trained / "config.json")
    assert "--data" in refused("export", alone, "--out", tmp_path / "m.onnx", "--int8")
    assert "damaged" in refused("predict", other, colours)
    assert "does not exist" in refused("evaluate", tmp_path / "m.onnx", colours)
    assert other.read_bytes() == b"someone's model"


def test_the_recipe_gives_the_scale_of_16_bit_images(trained):
    config = RunFolder(trained).read_config()
    card = config.card
    card.read_options = ReadOptions(decoding=Decoding((7000.0, 7900.0)))
    assert json.loads(graph._metadata(card)["preprocessing"])["scale"] == [7000, 7900]
    best = saved_model.read_scores(trained / "best")
    text = model_card._markdown(config, best, 1, pipeline_for(card).describe_resizing())
    assert "map 7000 to 0 and 7900 to 255" in text and text.count("7900") == 1


def test_an_export_replaces_only_an_unedited_export(refused, trained, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats/v2/multilabel.onnx", tmp_path / "model.onnx")
    normvit.export(trained, path)
    (link := tmp_path / "latest.onnx").symlink_to(path)
    assert "left alone" in refused("export", trained, "--out", link) and link.is_symlink()
    edited = onnx.load(path)
    onnx.helper.set_model_props(edited, {p.key: p.value for p in edited.metadata_props if p.key != "checksum"})
    onnx.save(edited, path)
    assert "left alone" in refused("export", trained, "--out", path) and onnx.load(path) == edited
