"""An exported file of each task predicts, draws and writes in a process that never imports torch."""

import json
from pathlib import Path

import onnx
import pytest
from exported_files import check

import normvit

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize(("run", "path"), [("v1/run", "v1/model.onnx"), ("v2/multilabel", "v2/multilabel.onnx")])
def test_classifiers(tmp_path, run, path):
    check(FORMATS / run, FORMATS / path, FORMATS / "v1/data/val", tmp_path / "whole")


@pytest.mark.parametrize("head", ["mask-rcnn", "semantic-fpn"])
def test_dense_models_whole_and_in_tiles(dense_run, dense_data, tmp_path, head):
    path, images = tmp_path / "model.onnx", dense_data["mask-rcnn"] / "val"
    normvit.export(dense_run(head), path)
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    assert json.loads(metadata["preprocessing"])["resize"] == "fit"
    writers = ["yolo", "labelme", *["coco"] * (head == "mask-rcnn")]
    for tile in (None, 64):
        for result in check(dense_run(head), path, images, tmp_path / str(tile), tile, writers):
            assert result["objects"][0]["segmentation"] if head == "mask-rcnn" else len(result["classes"]) > 1
