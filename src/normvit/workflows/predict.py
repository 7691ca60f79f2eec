"""Runs a trained model on images."""

import os

import normvit_runtime
from normvit_runtime.errors import NormvitError
from normvit_runtime.loading import is_exported
from normvit_runtime.overrides import Overrides, Tile
from normvit_runtime.predictor import Predictor


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    last: bool = False,
    tile: Tile = None,
    img_size: int | None = None,
    max_objects: int | None = None,
    nms_iou: float | None = None,
    precision: str = "fp32",
) -> Predictor:
    """Open a trained model, to predict with.

    Args:
        run: A run folder, its `best/` folder alone, an exported .nvt or .onnx file, or "coco", the bundled detector.
            A file runs without PyTorch, so the result then has no `.model`.
        device: auto, cpu, cuda, cuda:N or mps.
        last: Take the run's last checkpoint instead of its best model.
        tile: For boxes and masks: cut each image into overlapping tiles of this side, in its own pixels. "none"
            runs it whole.
        img_size: The size that an image or a tile is run at, if not the one that the model was trained at.
        max_objects: For boxes: the most to find in an image.
        nms_iou: For boxes: of two of one class whose IoU is above this, the weaker is dropped.
        precision: fp32, or bf16 or int8 for an MVFormer, ViBid or ViT on the CPU, which the device auto then means.
            bf16 needs a CPU that has it, and also suits a float32 .nvt file. int8 calibrates on a few of the run's
            training images if they are still there, and else works without.
    """
    if is_exported(run):
        if last or device not in ("auto", "cpu"):
            raise NormvitError("An exported file is one model, and runs on the CPU. Leave out --last and --device.")
        return normvit_runtime.load(
            run, tile=tile, img_size=img_size, max_objects=max_objects, nms_iou=nms_iou, precision=precision
        )
    # Imported here so that an exported file runs without torch.
    from normvit.serving.loading import load_run

    return load_run(run, device, last, Overrides(tile, img_size, max_objects, nms_iou), precision)
