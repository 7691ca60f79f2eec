import json

import numpy as np
import pytest
import timm
import torch
from scenes import DENSE, scene

import normvit
from normvit.engine.machine import kept_for_backward
from normvit.engine.optimizer import create_optimizer
from normvit.recipes.settings import Settings
from normvit.runs.folder import RunFolder
from normvit.tasks import task_for
from normvit.tasks.detection.heads.light.assignment import assign
from normvit.tasks.detection.heads.light.coding import decode, encode
from normvit.tasks.detection.task import DetectorLoss
from normvit_runtime.card import Card


def light_task(classes=("a", "b"), **fields):
    fields = {"arguments": DENSE["model_args"], "head_width": 16, "has_masks": True} | fields
    shared = {"task": "detection", "architecture": "mvformer_nano", "head": "light", "preprocessing": {"size": 64}}
    return task_for(Card(**shared | fields, classes=list(classes)))


def target_of(boxes):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    masks = torch.full((len(boxes), 28, 28), 255, dtype=torch.uint8)
    return {"boxes": boxes, "labels": torch.zeros(len(boxes), dtype=torch.long), "masks": masks}


def test_the_nano_detector_of_80_classes_fits_6_mb_in_half_precision():
    model = light_task(map(str, range(80)), arguments={}, head_width=64).build_model()
    assert 2 * sum(tensor.numel() for tensor in model.state_dict().values()) < 6e6


def test_decoding_undoes_encoding():
    boxes, grid = torch.tensor([[3.0, 5, 4, 6], [0, 10, 300, 90]]), torch.tensor([[4.0, 4, 8], [144, 48, 32]])
    torch.testing.assert_close(decode(encode(boxes, grid), grid), boxes, atol=1e-4, rtol=0)


def test_every_object_gets_cells_of_its_own_in_its_own_image():
    boxes = torch.tensor([[0.0, 0, 1, 1], [95, 63, 96, 64], [8, 8, 88, 56], [0, 0, 1, 1], [40, 0, 41, 64]])
    images = torch.tensor([0, 0, 0, 1, 1])
    outputs = light_task().build_model()(torch.randn(2, 3, 64, 96))
    objects, cells, *_ = assign(outputs, images, boxes, torch.zeros_like(images))
    assert set(objects.tolist()) == set(range(5))
    assert len(set(zip(images[objects].tolist(), cells.tolist(), strict=True))) == len(cells)
    centres, strides = outputs.grid[cells].split(2, 1)
    assert ((centres >= boxes[objects, :2] - strides) & (centres <= boxes[objects, 2:] + strides)).all()


@pytest.mark.parametrize("boxes", [[], [[5, 5, 6, 6]], [[0, 0, 50, 40]] * 2], ids=["none", "one pixel", "twice"])
@pytest.mark.parametrize("bf16", [False, True])
def test_odd_targets_give_finite_gradients(boxes, bf16):
    task = light_task()
    model = task.build_model().train()
    with torch.autocast("cpu", enabled=bf16):
        loss = task.head.loss(
            model, [torch.randn(3, 40, 50), torch.randn(3, 70, 33)], [target_of(boxes), target_of([])]
        )
    loss.backward()
    assert loss > 0 and all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_a_one_pixel_box_is_learned():
    torch.manual_seed(0)
    task, image = light_task(has_masks=False), torch.zeros(3, 32, 32)
    image[:, 9, 14] = 3
    model = task.build_model()
    optimizer = create_optimizer(DetectorLoss(model, task.head), Settings(optimizer="muon"))
    for step in range(200):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * (1 - step / 200) ** 2
        optimizer.zero_grad()
        task.head.loss(model, [image] * 2, [target_of([[14, 9, 15, 10]])] * 2).backward()
        optimizer.step()
    assert task.head.detect(model, image, 0.05)["boxes"][0].tolist() == pytest.approx([14, 9, 15, 10], abs=0.25)


def test_memory_grows_in_step_with_pixels_and_boxes():
    task = light_task()
    objective = DetectorLoss(task.build_model().train(), task.head)

    def kept(side):
        corners = torch.cartesian_prod(*[torch.arange(0, side, 16)] * 2)
        batch = [torch.randn(3, side, side)], [target_of(torch.cat([corners, corners + 14], 1))]
        return kept_for_backward(objective, batch)

    assert kept(256) < 4.5 * kept(128)


@pytest.mark.parametrize("name", ["vibid_nano", "test_resnet", "test_vit"])
def test_any_backbone_gives_a_cell_for_each_place(name):
    body = timm.create_model(name, num_classes=0, **{"dynamic_img_size": True} if name == "test_vit" else {})
    outputs = light_task().head.build(body)(torch.randn(2, 3, 64, 96))
    assert outputs.shapes == [(8, 12), (4, 6), (2, 3)] and outputs.prototypes.shape[2:] == (16, 24)


def test_init_keeps_the_rows_of_classes_by_name_and_drops_unwanted_masks(dense_run):
    earlier, task = (
        RunFolder(dense_run("light")).open_model(False),
        light_task(["blue", "red"], head_width=64, has_masks=False),
    )
    model = task.build_model()
    task.load_head(model, earlier)
    assert torch.equal(model.classes.weight[1], earlier.weights["classes.weight"][earlier.card.classes.index("red")])
    assert torch.equal(model.boxes.weight, earlier.weights["boxes.weight"])


def test_an_export_keeps_the_outputs_and_thresholds(refused, dense_run, dense_data, tmp_path):
    run, data, path = dense_run("light"), dense_data["light"], tmp_path / "model.onnx"
    result = normvit.export(run, path, int8=True, nms_iou=0.4)
    assert result["float32"]["box_ap"] == pytest.approx(normvit.evaluate(run, data, nms_iou=0.4)["box_ap"], abs=0.01)
    assert min(normvit.evaluate(path, data)[name] for name in ("box_ap50", "mask_ap50")) > 0.7
    model = normvit.load(path)
    shapes = {name: x.shape for name, x in model.backend(np.zeros((2, 3, 40, 70), np.float32)).items()}
    assert shapes == {"boxes": (2, 100, 4), "scores": (2, 100), "labels": (2, 100), "masks": (2, 100, 28, 28)}
    stored = json.loads(model.backend.session.get_modelmeta().custom_metadata_map["thresholds"])
    assert stored == normvit.load(run).pipeline.thresholds and model.card.nms_iou == 0.4
    assert "Export the run again" in refused("evaluate", path, data, "--nms-iou", 0.7)


def test_tiles_find_the_objects_of_a_large_image(dense_run):
    model, pixels = normvit.load(dense_run("light"), tile=96), np.zeros((72, 300, 3), np.uint8) + 20
    assert model.predict(pixels)[0]["objects"] == []
    pixels[:, 204:], objects = scene(3)
    found = model.predict(pixels)[0]["objects"]
    for name, (x, *rest) in objects:
        assert next(entry["bbox"] for entry in found if entry["label"] == name) == pytest.approx(
            [x + 204, *rest], abs=8
        )


def test_an_empty_mask_teaches_only_its_box():
    task, images = light_task(), list(torch.randn(2, 3, 64, 64))
    model, outlined = task.build_model().eval(), target_of([[8, 8, 40, 50]])
    bare = outlined | {"masks": 0 * outlined["masks"]}

    def mask_gradient(images, targets):
        return torch.autograd.grad(task.head.loss(model, images, targets), model.masks.project.weight)[0]

    alone = mask_gradient(images[1:], [outlined])
    assert alone.any() and not mask_gradient(images, [bare, bare]).any()
    torch.testing.assert_close(mask_gradient(images, [bare, outlined]), alone)
