"""The settings of a classifier that are decided by measuring its training images."""

from typing import Any

from normvit.tasks.classification.shapes import WHOLE
from normvit.tasks.context import RunContext
from normvit.tasks.defaults import clamp, explain
from normvit.tasks.evidence import views
from normvit.tasks.evidence.images import ImageEvidence
from normvit.tasks.evidence.probe import Probe
from normvit.tasks.evidence.sampling import is_worth_measuring
from normvit_runtime.console import say

_MEASURED = frozenset({"img_size", "resize", "crop_scale", "hflip"})


def evidence_for(context: RunContext) -> ImageEvidence | None:
    """Return a sample of the training images to test, or None for a toy run or one that leaves nothing open."""
    given, earlier = context.given, context.earlier
    own_size = given.get(
        "img_size", earlier.preprocessing.size if earlier and earlier.classes and not earlier.head else None
    )
    usual = clamp(context.median_side(min, 32), 64, context.bundled_size if context.on_cpu else 224)
    is_open = not given.keys() >= _MEASURED | {"model"} or (
        context.asked.starts_trained and "rand_augment" not in given
    )
    if not is_open or not is_worth_measuring(len(context.train), own_size or usual):
        return None
    size, largest = (clamp(own_size, 64, 256), 0) if own_size else (usual, context.median_side(max, 32))
    evidence = ImageEvidence(context.train, context.classes, size, largest, context.asked.seed)
    say(f"measure  a head on frozen features of {len(evidence.indices)} training images; an AUROC of 0.5 is a guess")
    return evidence


def measured(context: RunContext, evidence: ImageEvidence, usual: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that the evidence calls for in the `usual` defaults, and print each choice."""
    changes = _size(context, evidence, usual)
    changes |= _crop(context, evidence, usual | context.given)
    return changes | _colour(context, evidence, usual | changes) | _flips(context, evidence, usual)


def _size(context: RunContext, evidence: ImageEvidence, usual: dict[str, Any]) -> dict[str, Any]:
    probe, words = evidence.larger
    if not words or (context.cfg.fixed_input_size and not context.dinov2_blocks):
        return {}
    if probe is None or probe.size <= usual["img_size"]:
        explain("size", f"{usual['img_size']} px", words)
        return {}
    size = probe.size + -probe.size % (14 if context.dinov2_blocks else 32)
    explain("size", f"--img-size {size}", words)
    # Fewer epochs make up for the larger images, though only a large set has enough steps to spare.
    fewer = max(usual["epochs"] * (usual["img_size"] / size) ** 2, 4_000 / len(context.train))
    return {"img_size": size, "epochs": clamp(fewer, min(3, usual["epochs"]), usual["epochs"])}


def _crop(context: RunContext, evidence: ImageEvidence, settings: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    # RandAugment's shifts and turns would move the same things out of the image as a crop does.
    unmoved = {"rand_augment": None}
    if settings["resize"] == "crop":
        if "resize" in context.given:
            return {}
        harm = evidence.crop_harms
        explain("crop", "--resize squash" if harm else "random crops", harm.evidence)
        if not harm:
            return {}
        changes = {"resize": "squash"} | WHOLE | unmoved
    if "crop_scale" not in context.given and (harm := evidence.finds(Probe.trim_harms)):
        explain("crop", "--crop-scale 1", harm.evidence)
        changes |= {"crop_scale": 1.0} | unmoved
    return changes


def _colour(context: RunContext, evidence: ImageEvidence, settings: dict[str, Any]) -> dict[str, Any]:
    off = {"rand_augment": None, "color_jitter": 0.0}
    changes = {name: value for name, value in off.items() if settings.get(name) and name not in context.given}
    if not changes:
        return {}
    harm = evidence.finds(Probe.colour_harms)
    flags = " ".join("--rand-augment none" if name == "rand_augment" else "--color-jitter 0" for name in changes)
    explain("colour", flags if harm else "varied", harm.evidence)
    return changes if harm else {}


def _flips(context: RunContext, evidence: ImageEvidence, usual: dict[str, Any]) -> dict[str, Any]:
    if "hflip" not in context.given:
        harm = evidence.finds(lambda probe: probe.flip_harms(views.mirrored))
        explain("mirror", "--hflip 0" if harm else "on", harm.evidence)
        if harm:
            return {"hflip": 0.0, "vflip": 0.0}
    if not usual.get("vflip") or "vflip" in context.given:
        return {}
    harm = evidence.finds(lambda probe: probe.flip_harms(views.upside_down))
    explain("vflip", "--vflip 0" if harm else "on", harm.evidence)
    return {"vflip": 0.0} if harm else {}
