"""A .nvt file gives its model's outputs, on every build of the kernels."""

import functools
import json
import shlex
import shutil

import pytest
import tiny_models
import torch
from exported_files import assert_same, check
from samples import picture

import normvit
import normvit_runtime
from normvit.exporting import agreement, backbones, nvt_file
from normvit.inference import int8
from normvit.inference.native import Call
from normvit.inference.packing import LinearWeights, Packer
from normvit.tasks import task_for
from normvit_runtime import kernels
from normvit_runtime.backends.native import NativeBackend

nvt = functools.cache(tiny_models.nvt)


@pytest.fixture(params=["avx512", "avx2", "neon", "portable"])
def instruction_set(request, monkeypatch):
    if request.param not in kernels.instruction_sets():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setenv("NORMVIT_ISA", request.param)


def error_of(name, content, count, height, width, **changes):
    card, model = tiny_models.build(name, **changes)
    exporter = task_for(card).native_exporter_type(card, model)
    sides = (height, width) if exporter.takes_any_size else (card.preprocessing.size,) * 2
    pixels = agreement.as_pixels(agreement.trial_images(count, *sides), card.preprocessing)
    with torch.inference_mode():
        return exporter.error(NativeBackend(content, 2), pixels, torch.from_numpy(card.preprocessing.normalize(pixels)))


@pytest.mark.parametrize("name", tiny_models.CARDS)
def test_float32_equals_pytorch(instruction_set, name):
    assert error_of(name, nvt(name), 2, 45, 70) < 1e-4


# A random MVFormer's squared activations magnify any rounding, so trained ones are scored below instead.
@pytest.mark.parametrize("name", ["vibid-multilabel", "dinov2", "vibid-segmenter"])
def test_int8_is_near_pytorch(instruction_set, name):
    assert 1e-4 < error_of(name, nvt(name, int8=True), 2, 64, 64) < 0.1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("mvformer", {"global_pool": "max", "norm_views": ["ln"]}),
        ("mvformer", {"global_pool": "avgmax", "stem_stride": 1}),
        ("mvformer-segmenter", {"stem_stride": 2}),
        ("vibid-multilabel", {"global_pool": "avg", "local_convs": False}),
        ("vibid-multilabel", {"attention": "softmax", "stem_stride": 4}),
        ("deit", {"global_pool": "avg"}),
    ],
)
def test_other_settings(name, arguments):
    changes = {"arguments": tiny_models.CARDS[name]["arguments"] | arguments}
    assert error_of(name, tiny_models.nvt(name, **changes), 1, 33, 40, **changes) < 1e-4


@pytest.mark.parametrize("name", ["mvformer", "vibid-multilabel", "dinov2", "vibid-segmenter", "mvformer-masks"])
def test_the_same_dicts_as_the_run(tmp_path, name):
    run, path = tiny_models.saved(tmp_path / "run", name), tmp_path / "model.nvt"
    images = [picture(tmp_path / f"{seed}.png", seed=seed, size=(90, 70 + seed)) for seed in range(2)]
    assert normvit.export(run, path)["bytes"] == path.stat().st_size
    assert str(tmp_path).encode() not in path.read_bytes()
    changes = {"mvformer": {"img_size": 40}, "vibid-segmenter": {"tile": 64}}
    for overrides in ({}, (changes | {"mvformer-masks": {"max_objects": 7, "nms_iou": 0.2}}).get(name)):
        if overrides is not None:
            found = normvit_runtime.load(path, threads=1, **overrides).predict(images)
            assert_same(found, normvit.load(run, **overrides).predict(images))


def test_the_file_predicts_and_scores_without_torch_and_in_a_forked_child(cli, trained, colours, tmp_path):
    path = tmp_path / "model.nvt"
    assert cli("export", trained, "--out", path)[0] == 0
    assert normvit.evaluate(path, colours) == normvit.evaluate(trained, colours)
    check(trained, path, colours / "val", tmp_path / "alone")
    result = json.loads(cli("export", trained, "--out", path, "--int8", "--json")[1])
    assert result["int8"]["bytes"] == path.stat().st_size < result["float32"]["bytes"]
    assert result["int8"]["top1"] == normvit.evaluate(path, colours)["top1"] == 1


def test_int8_without_data_says_that_it_is_not_calibrated(cli, trained, colours, tmp_path):
    alone, path = shutil.copytree(trained / "best", tmp_path / "alone"), tmp_path / "model.nvt"
    assert "neither calibrated nor scored" in cli("export", alone, "--out", path, "--int8")[2]
    assert b"int8_linear" in path.read_bytes() and normvit.evaluate(path, colours)["top1"] == 1


@pytest.mark.parametrize("head", ["light", "semantic-fpn"])
def test_a_trained_dense_model_keeps_its_score_in_int8(dense_run, dense_data, tmp_path, head):
    result = normvit.export(dense_run(head), tmp_path / "model.nvt", int8=True)
    metric = result["metric"]
    wanted = normvit.evaluate(dense_run(head), dense_data[head])[metric]
    assert result["float32"][metric] == pytest.approx(wanted, abs=1e-3)
    assert result["int8"][metric] > 0.9 * wanted > 0


def test_an_int8_file_does_not_depend_on_the_dot_product_instructions(monkeypatch):
    files = []
    for has_vnni in (False, True):
        monkeypatch.setattr(normvit.inference.native.library(), "has_vnni", has_vnni)
        files.append(tiny_models.nvt("vibid-boxes", int8=True))
    assert files[0] == files[1]


@pytest.mark.parametrize(
    "changes",
    [
        {"architecture": "test_resnet", "arguments": {}},
        {"task": "detection", "head": "retinanet", "head_width": 32},
        {"task": "detection", "head": "light", "head_width": 16, "architecture": "test_resnet", "arguments": {}},
    ],
)
def test_other_models_are_refused_with_the_onnx_command(refused, tmp_path, changes):
    card = tiny_models.Card(
        **{"task": "classification", "classes": ["a"], "preprocessing": {"size": 64}} | tiny_models.MVFORMER | changes
    )
    run = tiny_models.save(tmp_path / "my run", card, task_for(card).build_model())
    command = refused("export", run, "--out", tmp_path / "m.nvt").partition("Use ONNX: ")[2]
    assert shlex.split(command) == ["normvit", "export", str(run), "--out", str(tmp_path / "m.onnx")]
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize("name", ["mvformer", "mvformer-segmenter", "mvformer-masks"])
def test_nothing_is_written_if_the_file_disagrees(refused, tmp_path, monkeypatch, name):
    run, stages = tiny_models.saved(tmp_path / "run", name), backbones._stages
    monkeypatch.setattr(backbones, "_stages", lambda model: [[*x, x[-1]] for x in stages(model)])
    assert "disagree" in refused("export", run, "--out", tmp_path / "model.nvt")
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize("name", ["mvformer", "vibid-boxes"])
def test_nothing_is_written_if_int8_gives_nan(refused, tmp_path, monkeypatch, name):
    run, quantize = tiny_models.saved(tmp_path / "run", name), int8.quantize
    monkeypatch.setattr(int8, "quantize", lambda weight, bias, *rest: quantize(weight, bias * torch.nan, *rest))
    assert "NaN" in refused("export", run, "--out", tmp_path / "model.nvt", "--int8")
    assert list(tmp_path.iterdir()) == [run]


def with_many_maps(root):
    nodes = root.arguments[3]
    nodes += [Call("add_resized", 0, 0, "nearest") for _ in range(20)]
    nodes += [Call("add_resized", 0, index, "nearest") for index in range(2, 22)]


def with_steps(root, *steps):
    root.arguments[3].append(Call("steps", 0, list(steps)))


def linear(inputs, outputs):
    return Packer().linear(LinearWeights(torch.zeros(outputs, inputs), torch.zeros(outputs), None))


def with_a_wide_head(root):
    norm = Call("layer_norm", torch.ones(3), torch.ones(3), 1e-6)
    with_steps(root, Call("attention", Call("attention_weights", norm, linear(3, 3075), linear(1025, 3), 1, "binorm")))


def with_huge_tiles(root):
    root.arguments[1].arguments[6:8] = 1000, 5.0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_many_maps, "too many maps"),
        (lambda root: with_steps(root, Call("enlarge", 3)), "more pixels than the image"),
        (lambda root: with_steps(root, Call("conv", [linear(3, 8192)], 1, 1, 0, "none")), "a map is too large"),
        (with_a_wide_head, "too wide"),
        (with_huge_tiles, "over 4,096 px"),
    ],
)
def test_a_small_file_cannot_ask_for_huge_maps(monkeypatch, change, message):
    serialized = nvt_file.serialized
    monkeypatch.setattr(nvt_file, "serialized", lambda root: change(root) or serialized(root))
    with pytest.raises(normvit.NormvitError, match=message):
        tiny_models.nvt("mvformer")


def test_mistakes(refused, trained, colours, tmp_path):
    (other := tmp_path / "other.nvt").write_bytes(b"someone's notes")
    assert "left alone" in refused("export", trained, "--out", other) and other.read_bytes() == b"someone's notes"
    (vit := tmp_path / "vit.nvt").write_bytes(nvt("dinov2"))
    assert "only at 28 px" in refused("predict", vit, colours, "--img-size", 56)
    assert "--precision" in refused("predict", vit, colours, "--precision", "int8")
    assert "exported file already" in refused("export", vit, "--out", tmp_path / "again.nvt")
